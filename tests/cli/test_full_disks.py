import shutil
import subprocess
import sys

import pytest

FULL = "mount -t tmpfs -o size=1m none disk && (cat /dev/zero >disk/filler 2>&-; true)"
NEARLY_FULL = "mount -t tmpfs -o size=1m none disk"
READ_ONLY = "mount -t tmpfs -o ro none disk"


@pytest.mark.parametrize(
    ("verb", "mount", "setting", "cause"),
    [
        ("check", FULL, "storage.uri", "No space left"),
        ("run", NEARLY_FULL, "storage.uri", "is full"),
        ("run", FULL, "NIGHTTRAIN_HOME", "No space left"),
        ("check", READ_ONLY, "NIGHTTRAIN_HOME", "Read-only"),
    ],
)
def test_a_disk_that_cannot_take_a_run_is_refused(tmp_path, verb, mount, setting, cause):
    (tmp_path / "disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*private, mount], cwd=tmp_path).returncode:
        pytest.skip("a private mount namespace is not allowed here")
    home, storage = ("disk", "storage") if setting == "NIGHTTRAIN_HOME" else ("home", "disk")
    command = f"NIGHTTRAIN_HOME={home} {sys.executable} -m nighttrain {verb} p2p/signal --set storage.uri={storage}"
    done = subprocess.run([*private, f"{mount} && {command}"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"nighttrain: {setting}: ")
    assert cause in done.stderr
