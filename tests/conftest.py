import logging
import os
import tempfile
import uuid

import pytest

from nighttrain.cluster.loopback import free_ports, loopback_interface, proxy_exemption
from nighttrain.deployments.server import NO_TELEMETRY
from nighttrain.storage import Location
from tests.support.commands import write_project
from tests.support.fault_proxy import fault_proxy
from tests.support.inbox import receiving
from tests.support.minio import minio
from tests.support.serving import serving

COMPUTING = (
    "tests/cluster/files/",
    "tests/cluster/test_project.py",
    "tests/configs/",
    "tests/ingest/",
    "tests/results/",
    "tests/scripts/",
    "tests/test_docs.py",
    "tests/test_properties.py",
    "tests/test_yaml_file.py",
    "tests/train/test_check.py",
    "tests/train/test_weights.py",
    "tests/train/test_workloads.py",
)
WITH_SERVERS = ("test_transfer_bottleneck.py", "test_browser.py")


def pytest_configure(config):
    """Nothing under test may reach another host, or the developer's own accounts and state."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "KUBERNETES_", "PREFECT_", "RAY_"))]:
        del os.environ[name]
    state = tempfile.TemporaryDirectory(prefix="nighttrain-tests-")
    config.add_cleanup(state.cleanup)
    os.environ.update(
        NIGHTTRAIN_HOME=state.name,
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",  # a client that is given no endpoint finds nobody, rather than AWS
        GLOO_SOCKET_IFNAME=loopback_interface(),
        KUBECONFIG=f"{state.name}/no-kubeconfig",
        PYTHONPATH=str(config.rootpath),  # so that cluster nodes find the tests' own stages and transports
        PREFECT_HOME=state.name,
        MLFLOW_DISABLE_TELEMETRY="true",
        PIP_NO_INDEX="1",
        **NO_TELEMETRY,
        **proxy_exemption(),
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Two lanes run side by side. Only one starts clusters and servers, and waits for them with deadlines."""
    for item in items:
        computes_only = item.nodeid.startswith(COMPUTING) and item.path.name not in WITH_SERVERS
        item.add_marker(pytest.mark.xdist_group("computing" if computes_only else "servers"))


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture(scope="session")
def s3_client(s3_endpoint):
    import boto3

    return boto3.client("s3", endpoint_url=s3_endpoint)


@pytest.fixture(scope="session")
def new_bucket(s3_endpoint, s3_client):
    def create():
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        s3_client.create_bucket(Bucket=name)
        return Location(uri=f"s3://{name}", endpoint=s3_endpoint)

    return create


@pytest.fixture
def bucket(new_bucket):
    return new_bucket()


@pytest.fixture(scope="module")
def enforcing(tmp_path_factory):
    """MinIO, which unlike moto checks signatures and policies."""
    with minio(tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_ports(1)[0]}") as endpoint:
        yield endpoint


@pytest.fixture
def proxy(s3_endpoint):
    with fault_proxy(s3_endpoint) as running:
        yield running


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """`nighttrain serve`, whose Prefect server `nighttrain run` then uses too."""
    project = tmp_path_factory.mktemp("served")
    # The 29th of February is never tonight.
    (project / "nighttrain.yaml").write_text("schedule: {cron: 30 1 29 2 *, timezone: Europe/Paris}\n")
    with serving(project) as running:
        yield running


@pytest.fixture
def inbox():
    with receiving() as server:
        yield server


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path / "project")


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    """An empty place of each kind, with a name that would not survive being treated as a URL."""
    root = Location(uri=str(tmp_path)) if request.param == "folder" else request.getfixturevalue("bucket")
    return root / "team a+b/100%25 é#1?"
