import os
import shutil
import subprocess
import time

import pytest

from nighttrain.results.attempts import read_run
from nighttrain.storage import Location
from tests.support.commands import BIN, cluster_processes, our_processes, sets
from tests.support.fault_proxy import RESET

pytestmark = pytest.mark.slow
CANARIES = {"HF_TOKEN": "canary-hub-5d1c", "AWS_SECRET_ACCESS_KEY": "canary-aws-77e0"}


@pytest.mark.extended
def test_s3_and_the_prefect_server_go_away_for_a_while(drill, bucket, proxy):
    drill.plant("pause", wait=False)
    [server] = [one for one in our_processes() if "nighttrain.deployments.server_process" in one.cmdline()]
    with drill.start({"storage.uri": bucket.uri, "storage.endpoint": proxy.url}) as process:
        try:
            with drill.paused(process):
                proxy.fault = lambda request: RESET
                server.suspend()
            time.sleep(20)
            proxy.fault = lambda request: None
            time.sleep(20)
        finally:
            server.resume()
        status, _, _ = drill.end(process, bucket)
    assert (status, drill.whole_steps(bucket)) == (0, [4, 8, 12])


@pytest.mark.extended
def test_a_worker_that_runs_out_of_memory_shows_the_users_frames(drill):
    drill.plant("memory")
    with drill.start() as process:
        status, record, screen = drill.end(process)
    failure = record.stage("train").failure
    assert (status, failure.kind, failure.rank) == (1, "user code", 1)
    assert "can't allocate memory" in screen
    assert f"Where: rank 1, node {failure.node}" in screen
    assert "in cause_fault: torch.empty(1 << 30" in screen
    assert drill.whole_steps() == [4]


def test_a_full_volume_keeps_its_whole_checkpoints_and_gets_the_record(drill, tmp_path):
    private = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs a private mount namespace")
    volume = tmp_path / "volume"
    volume.mkdir()
    script = 'mount -t tmpfs -o size=20m tmpfs "$0" || exit 99; to=$1; shift; "$@"; s=$?; cp -r "$0" "$to"; exit $s'
    changes = {
        "storage.uri": volume,
        "train.model": "theirs:Heavy",
        "checkpoint.mode": "custom",
        "deadlines.retries": 0,
    }
    run = [BIN / "nighttrain", "run", "train/async", *sets(drill.settings | changes)]
    command = [*private, "sh", "-c", script, volume, drill.storage, *run]
    done = subprocess.run(command, cwd=drill.project, capture_output=True, text=True, timeout=800)
    assert done.returncode == 1, done.stderr
    [run_folder] = (drill.storage / "runs").iterdir()
    message = read_run(Location(uri=str(drill.storage)), run_folder.name).stage("train").failure.message
    assert "step-0000012/state.pt" in message
    assert "No space left on device" in message
    assert (drill.whole_steps(), cluster_processes()) == ([4, 8], [])


def test_no_secret_gets_out_and_an_awkward_machine_is_no_obstacle(drill, served, inbox, tmp_path):
    long = tmp_path / ("a-very-long-name-" * 8)
    long.mkdir()
    nowhere = "http://127.0.0.1:9"
    awkward = dict.fromkeys(["HOME", "TMPDIR"], str(long)) | {"no_proxy": "", "NO_PROXY": "", "RAY_ADDRESS": nowhere}
    awkward |= dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], nowhere)
    (drill.project / "nighttrain.yaml").write_text(f"notify: {{webhook: {inbox.url}/canary-hook-31f9}}")
    drill.plant("pause", 2, wait=False)
    drill.plant("raise", 3, wait=False)
    with drill.start(env=CANARIES | awkward) as process:
        with drill.paused(process):
            seen = [" ".join(one.cmdline()) for one in our_processes()]
            [token] = Location(uri=os.environ["NIGHTTRAIN_HOME"] + "/clusters").children()
            assert os.stat(f"{token}/token").st_mode & 0o077 == 0  # noqa: PTH116
            secrets = [*CANARIES.values(), "canary-hook-31f9", (token / "token").read_bytes().decode()]
        status, record, screen = drill.end(process)
    assert (status, "my model is broken ***" in screen, len(inbox.received)) == (1, True, 1)
    folders = [drill.storage, *(f"{os.environ['NIGHTTRAIN_HOME']}/{name}" for name in ("logs", "prefect"))]
    seen += [file.read_bytes().decode("latin-1") for one in folders for file in Location(uri=str(one)).files()]
    seen += [
        screen,
        str(inbox.received[0][1]),
        *(str(served.of_run(kind, record.run_id)) for kind in ("artifacts", "flow_runs")),
    ]
    assert any("My token is ***" in text for text in seen)
    assert [secret for secret in secrets if any(secret in text for text in seen)] == []
