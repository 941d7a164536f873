import tempfile
import uuid
from pathlib import Path

import pytest
import yaml

from nighttrain.cluster.layout import Needs
from nighttrain.cluster.plan import ClusterRequest
from nighttrain.cluster.providers.kuberay.provider import KUBERAY
from nighttrain.cluster.providers.kuberay.settings import KubeRaySettings
from nighttrain.cluster.settings import ClusterSettings
from tests.cluster.kuberay.control_plane import control_plane
from tests.cluster.kuberay.double import Double


@pytest.fixture(scope="package")
def plane():
    # A Unix socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="k8s", dir="/tmp") as folder, control_plane(Path(folder)) as running:
        yield running


@pytest.fixture
def namespace():
    return f"team-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def token(plane, namespace, tmp_path, monkeypatch):
    """From now on, nighttrain has what the shipped Role permits in a new namespace, and no more."""
    token = plane.new_namespace(namespace)
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig(tmp_path / "kubeconfig", {"token": token}, namespace)))
    return token


@pytest.fixture
def double(plane, namespace, token):
    with Double(plane, namespace).running() as running:
        yield running


@pytest.fixture
def in_a_pod(plane, namespace, token, tmp_path, monkeypatch):
    account = tmp_path / "serviceaccount"
    account.mkdir()
    for name, text in {"token": token, "namespace": namespace, "ca.crt": plane.certificate.read_text()}.items():
        (account / name).write_text(text)
    monkeypatch.setattr("nighttrain.cluster.providers.kuberay.login.SERVICE_ACCOUNT", account)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))


@pytest.fixture
def plan_of(tmp_path):
    def plan(*documents, **settings):
        path = tmp_path / "cluster.yaml"
        path.write_text(yaml.safe_dump_all(documents))
        cluster = ClusterSettings(provider="kuberay", file=str(path))
        return KUBERAY.plan(ClusterRequest(cluster, KubeRaySettings(**settings), path, Needs(), [], queue_s=3600))

    return plan
