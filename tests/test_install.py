"""A newcomer's first day, with a wheel that was built from the sdist, in a folder outside the checkout."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from nighttrain.record import RunRecord
from nighttrain.storage import Location
from tests.support.commands import cluster_processes, wait_until
from tests.support.data import write_folders
from tests.support.docs import ROOT, commands

pytestmark = pytest.mark.slow


def build(kind, source, into):
    script = f"import sys, setuptools.build_meta as backend; backend.build_{kind}(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, into], cwd=source, check=True, capture_output=True)
    [built] = into.iterdir()
    return built


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """`nighttrain` in a new environment, which borrows the dependencies of this one."""
    scratch = tmp_path_factory.mktemp("install")
    shutil.copytree(ROOT, scratch / "checkout", symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info"))
    with tarfile.open(build("sdist", scratch / "checkout", scratch / "sdist")) as sdist:
        sdist.extractall(scratch / "unpacked")
    wheel = build("wheel", next((scratch / "unpacked").iterdir()), scratch / "wheel")
    venv.create(scratch / "env", symlinks=True)
    [packages] = scratch.glob("env/lib/*/site-packages")
    zipfile.ZipFile(wheel).extractall(packages)
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run([sys.executable, "-m", "compileall", "-q", packages], check=True)
    return [scratch / "env/bin/python", "-m", "nighttrain"]


@pytest.fixture
def their_folder(tmp_path, monkeypatch):
    """With a `configs` and a `tasks` of its own, which are names of ours too."""
    (tmp_path / "configs").mkdir()
    for name in ("configs/__init__.py", "tasks.py"):
        (tmp_path / name).write_text("raise SystemExit('this is not part of nighttrain')\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    return tmp_path


def succeed(arguments, **environment):
    done = subprocess.run(arguments, env=os.environ | environment, capture_output=True, text=True, timeout=800)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\x1b" not in done.stdout + done.stderr  # a pipe gets no colours
    return done.stdout


def test_the_readmes_commands_run(command, their_folder, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path_factory.mktemp("home")))
    write_folders(Location(uri=str(their_folder / "photos")), train=200)
    lines = [shlex.split(line, comments=True) for line in commands(ROOT / "README.md")]
    *finite, serve = [words[1:] for words in lines if words[0] == "nighttrain"]
    output = {words[0]: succeed([*command, *words]) for words in finite}
    assert "The bottleneck is" in output["run"]
    assert "ingest/fixed" in output["history"]
    assert "ingest/fixed" in Path(output["report"].split()[-1]).read_text()

    log = their_folder / ".log"
    with log.open("w") as file, subprocess.Popen([*command, *serve, "--port", "0"], stdout=file, stderr=file) as server:
        try:
            wait_until(lambda: "prefect deployment run" in log.read_text() or server.poll() is not None, "serve")
            assert server.poll() is None, log.read_text()
        finally:
            server.send_signal(signal.SIGINT)


@pytest.mark.extended
def test_the_example_project_runs_without_a_compiler(command, their_folder):
    shutil.copytree(ROOT / "examples", their_folder, dirs_exist_ok=True)
    shorter = ["--set", "ingest.rows=256", "--set", "train.epochs=1", "--set", f"storage.uri={their_folder / 'runs'}"]
    record = RunRecord.model_validate_json(succeed([*command, "run", "nightly", "--json", *shorter], CC="false"))
    assert [stage.name for stage in record.stages] == ["ingest", "train", "validate", "sendrecv", "signal", "tasks"]
    assert record.stage("validate").metric("validation.worst_recall").value >= 0
    assert record.stage("tasks").metric("tasks.round_trip_ms").value > 0
    assert "pillow" in record.stage("ingest").details["decoder"].lower()
    assert any("shm" in note for note in record.stage("sendrecv").notes)
    assert cluster_processes() == []
