import json
import os
import subprocess
import sys

import pytest
import torch

from nighttrain.errors import CheckError
from nighttrain.ingest.prefetch import copy_stream
from nighttrain.selftest import __main__ as selftest
from nighttrain.selftest import copies
from nighttrain.selftest.checks import CHECKS, run_check
from tests.support import simulated_gpu

NOT_NEEDED = ("ray", "prefect", "pyarrow", "PIL", "boto3", "yaml", "psutil", "inflection", "torchvision", "typer")


@pytest.mark.slow
def test_it_needs_little_beside_torch_and_says_what_it_skipped(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({NOT_NEEDED}))")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "nighttrain.selftest", "--json"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + done.stdout
    result = json.loads(done.stdout)
    assert (result["passed"], result["versions"]["torch"]) == (True, torch.__version__)
    statuses = {check["name"]: check["status"] for check in result["checks"]}
    assert statuses == dict.fromkeys(CHECKS, "passed") | {"pinned": "skipped"}
    assert "skipped pinned: it needs a GPU" in done.stderr


@pytest.mark.parametrize(
    ("program", "detail"),
    [("echo 'RuntimeError: CUDA error' >&2; exit 1", "RuntimeError: CUDA error"), ("exec sleep 60", "within 1 s")],
)
def test_a_check_that_fails_or_hangs_fails_the_whole(tmp_path, monkeypatch, capsys, program, detail):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{program}")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(sys, "argv", ["selftest", "--json", "--only", "resume"])
    monkeypatch.setattr(selftest, "CHECK_TIMEOUT_S", 1 if "sleep" in program else 60)
    assert selftest.main() == 1
    [check] = json.loads(capsys.readouterr().out)["checks"]
    assert (check["status"], detail in check["detail"]) == ("failed", True)


@pytest.fixture
def gpus():
    with simulated_gpu.simulated_gpus() as patch:
        for name, value in {"STATE_BYTES": 64, "BATCH_SHAPE": (2, 8, 8, 3), "BUSY_SIDE": 2}.items():
            patch.setattr(copies, name, value)
        yield patch
    copy_stream.cache_clear()


@pytest.mark.parametrize("name", ["snapshot", "normalizer", "pinned"])
def test_the_checks_of_copies_pass_on_a_simulated_gpu(gpus, name):
    outcome = run_check(name, torch.device("cuda", 3))
    assert (outcome.status, min(outcome.figures.values()) > 0) == ("passed", True)


@pytest.mark.parametrize("name", ["snapshot", "normalizer"])
def test_they_notice_a_wait_that_does_not_wait(gpus, name):
    gpus.setattr(simulated_gpu.Stream, "synchronize", lambda stream: None)
    gpus.setattr(simulated_gpu.OnGpu, "cpu", lambda tensor: tensor.host)
    with pytest.raises((CheckError, AssertionError), match=r"other values|not close"):
        run_check(name, torch.device("cuda", 3))
