import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import cluster_leases
from nighttrain.cluster.loopback import free_ports
from nighttrain.cluster.processes import MARKER, kill_marked
from nighttrain.cluster.providers.local.provider import TUNING
from nighttrain.storage import Location
from tests.support.commands import ending, nighttrain, sets, started, wait_until
from tests.support.data import write_folders

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("served")]
TOKEN = "a1" * 32
USUAL_PORTS = (4200, 6379, 8265, 10001, 44217, 44227, 52365)


@pytest.fixture(scope="module")
def theirs():
    with their_cluster(sys.executable) as api:
        yield api


@contextlib.contextmanager
def their_cluster(python):
    home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0")  # or the head would probe cloud metadata
    [port] = free_ports(1)
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "SPT_NOENV": "1"}
    own = dict.fromkeys(["HOME", "NIGHTTRAIN_HOME", "RAY_TMPDIR"], str(home)) | {
        MARKER: f"{home.name}/",
        "PYTHONPATH": "",
    }
    environment = os.environ | TUNING | quiet | own | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN}
    script, log = Path(__file__).parents[1] / "support/plain_ray.py", home / "output"
    with log.open("w") as file:
        process = subprocess.Popen(
            [python, "-P", script, str(port)], env=environment, cwd=home, stdout=file, stderr=file
        )
    try:
        wait_until(lambda: "ready\n" in log.read_text() or process.poll() is not None, "their cluster")
        assert process.poll() is None, log.read_text()
        api = JobsApi(f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {TOKEN}"})
        api.submit("their-job", "sleep 3600", {})
        yield api
        assert (api.unfinished_jobs(), len(api.live_nodes())) == (["their-job"], 4)
    finally:
        kill_marked(f"{home.name}/")
        process.wait()
        shutil.rmtree(home, ignore_errors=True)


@pytest.fixture
def attach(theirs, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    return {
        "cluster.provider": "attach",
        "cluster.address": theirs.address,
        "cluster.python": sys.executable,
        "cluster.logical_gpus": "true",
        "storage.uri": tmp_path / "storage",
    }


@pytest.mark.extended
def test_the_nightly_runs_on_a_cluster_without_our_labels(theirs, attach, project, tmp_path):
    settings = {
        "data.path": write_folders(Location(uri=str(tmp_path / "photos")), train=60, val=12),
        "ingest.rows": 256,
        "ingest.repeats": 1,
        "train.model": "theirs:Model",
        "train.epochs": 1,
        "p2p.sizes": 8,
        "p2p.signal_count": 50,
        "code.benchmarks": "{where: theirs:whereabouts}",
    }
    with started("nightly", attach | settings, cwd=project) as process:
        status, record, screen = ending(process)
    assert (status, record.emulated) == (0, True), screen
    roles = [(group["name"], group["role"]) for group in record.cluster["groups"]]
    assert roles == [("2xT4", "train"), ("2xCPU", "data"), ("1xA10G", "validate")]
    assert record.stage("ingest").details["data_task_nodes"] == {"2xCPU": 1}
    assert record.stage("validate").details["best"]["validation"]["nodes"] == {"1xA10G": 1}
    assert "py_modules_files" in record.stage("where").checks[0].detail
    assert theirs.unfinished_jobs() == ["their-job"]


def test_a_wrong_token_is_refused_and_headers_do_instead(attach):
    refused = nighttrain("check", "p2p/signal", *sets(attach), env={"RAY_AUTH_TOKEN": "wrong"})
    assert (refused.returncode, "RAY_AUTH_TOKEN" in refused.stderr) == (2, True)
    headers = {"RAY_AUTH_TOKEN": "", "RAY_JOB_HEADERS": f'{{"Authorization": "Bearer {TOKEN}"}}'}
    assert "2xT4 (train)" in nighttrain("check", "p2p/signal", *sets(attach), env=headers).stdout


@pytest.mark.parametrize("ending_signal", [signal.SIGINT, signal.SIGKILL])
def test_our_jobs_end_on_every_exit(theirs, attach, project, ending_signal):
    forever = {"code.benchmarks": "{tpu: theirs:wait_for_a_tpu}"}
    with started("nightly", attach | forever, "--only", "tpu", cwd=project) as process:
        wait_until(lambda: any("tpu" in job for job in theirs.unfinished_jobs()), "our job to start")
        process.send_signal(ending_signal)
        process.wait(120)
    wait_until(lambda: theirs.unfinished_jobs() == ["their-job"] and not cluster_leases(), "our job to end", 60)


@pytest.mark.extended
def test_two_local_runs_go_side_by_side_beside_their_cluster_with_the_usual_ports_taken(theirs, tmp_path):
    settings = {
        "storage.uri": tmp_path,
        "cluster.file": "gpu-only",
        "cluster.exclusive": "false",
        "p2p.signal_count": 20,
    }
    with contextlib.ExitStack() as stack:
        for port in USUAL_PORTS:
            with contextlib.suppress(OSError):  # taken already
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
        env = {"RAY_ADDRESS": theirs.address}
        runs = [stack.enter_context(started("p2p/signal", settings, cwd=tmp_path, env=env)) for _ in range(2)]
        endings = [ending(process) for process in runs]
    assert [status for status, _, _ in endings] == [0, 0], endings
    assert (theirs.unfinished_jobs(), cluster_leases()) == (["their-job"], [])
