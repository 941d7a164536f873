import shutil

import pytest

from tests.hosts.network import NET, ip, private_network, why_not
from tests.support.minio import LOGIN, minio

STORAGE = f"{NET}.2"


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    if reason := why_not():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("hosts")
    with private_network(folder) as network, pytest.MonkeyPatch.context() as patch:
        patch.setenv("NIGHTTRAIN_HOME", str(tmp_path_factory.mktemp("home")))
        # No proxy can be reached from here.
        for name in ("no_proxy", "NO_PROXY"):
            patch.setenv(name, "*")
        for name, value in LOGIN.items():
            patch.setenv(name, value)
        yield network
    for disk in folder.glob("*/changes"):
        shutil.rmtree(disk, ignore_errors=True)


@pytest.fixture(scope="module")
def endpoint(network, tmp_path_factory):
    """MinIO, at an address of its own."""
    ip("addr", "add", f"{STORAGE}/24", "dev", "lan")
    with minio(tmp_path_factory.mktemp("minio"), f"{STORAGE}:9000") as endpoint:
        yield endpoint
