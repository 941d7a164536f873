import logging
import os
import shutil
import threading

import pytest

from nighttrain.cluster import provision
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.providers.aws import launch, teardown
from nighttrain.cluster.providers.aws.ec2 import running_head
from nighttrain.cluster.providers.aws.state import AwsCluster
from nighttrain.common.home import home
from nighttrain.storage import Location
from tests.cluster.aws.cloud import running_cloud
from tests.cluster.aws.nodes import Nodes
from tests.cluster.aws.plans import PLACE, SMALL, plan_of, settings_for


@pytest.fixture(scope="package")
def _cloud():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with running_cloud() as cloud:
        yield cloud


@pytest.fixture
def cloud(_cloud, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", _cloud.endpoint)
    yield _cloud
    _cloud.clear()


@pytest.fixture(autouse=True)
def nodes(cloud, tmp_path, monkeypatch):
    """Every test here has the stand-ins first on PATH, and homes of its own."""
    nodes = Nodes(tmp_path / "nodes", cloud)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path / "night train"))
    monkeypatch.setenv("STAND_IN_FOLDER", str(nodes.folder))
    monkeypatch.setenv("PATH", str(nodes.folder / "bin"), prepend=os.pathsep)
    assert all(shutil.which(program) == str(nodes.folder / "bin" / program) for program in ("ssh", "rsync"))
    yield nodes
    for folder in home().glob("clusters/*"):
        AwsCluster(folder.name).stop()
    assert all(call["address"].startswith("127.") for call in nodes.calls())


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    for module in (launch, teardown):
        monkeypatch.setattr(module, "POLL_S", 0.05)
    monkeypatch.setattr(launch, "DIAGNOSIS_S", 0.2)
    monkeypatch.setattr(teardown, "SETTLE_S", 0.1)


@pytest.fixture(autouse=True)
def _no_guard(monkeypatch):
    """A guard would clear away what these tests mean to find."""
    monkeypatch.setattr(provision, "start_guard", lambda lease: None)


@pytest.fixture
def autoscaler(nodes, monkeypatch):
    thread = threading.Thread(target=nodes.autoscale, daemon=True)
    thread.start()
    real = teardown.instances

    def once_the_round_is_over(*arguments):
        # moto ends a head at once. EC2 shows it as shutting down for as long as its autoscaler could act.
        with nodes.in_a_round:
            return real(*arguments)

    monkeypatch.setattr(teardown, "instances", once_the_round_is_over)
    yield
    nodes.closing.set()
    thread.join()


@pytest.fixture
def quick_launcher(nodes, autoscaler, monkeypatch):
    def start_head(self, config):
        nodes.start_head(config)
        return running_head(self._ec2, self._lease)

    monkeypatch.setattr(launch.Launch, "_start_head", start_head)


@pytest.fixture
def plan(cloud, tmp_path):
    def make(text=SMALL, packages=(), **aws):
        (tmp_path / "cluster.yaml").write_text(text)
        return plan_of(tmp_path / "cluster.yaml", settings_for(cloud) | aws, packages)

    return make


@pytest.fixture
def storage(tmp_path):
    return Location(uri=str(tmp_path / "storage"))


@pytest.fixture
def lease(storage):
    return Lease(run_id="run-1", storage=storage).add_cluster("aws", 3600, PLACE)


@pytest.fixture
def ensure(storage):
    def ensure(plan, run_id="run-1", timeout_s=180):
        return provision.ensure_cluster(run_id, plan, storage, timeout_s=timeout_s, lifetime_s=3600)

    return ensure
