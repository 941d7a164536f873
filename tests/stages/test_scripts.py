"""The user's own scripts, on a real cluster."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks import planted
from nighttrain.cluster.scripts.observer.config import MARKER
from tests.support.commands import our_processes

pytestmark = pytest.mark.slow

THEIRS = Path(__file__).parents[1] / "scripts/theirs"
OWN_TIMERS = {"own/rate": "higher", "own/share": "lower", "own/saving": "lower"}


@pytest.fixture
def folder(tmp_path):
    folder = Path(shutil.copytree(THEIRS, tmp_path / "project"))
    shutil.copy(planted.__file__, folder)
    return folder


@pytest.fixture
def job(cluster, folder):
    def run(command, settings=None, **keys):
        run.last = cluster.new_run({"jobs": {"mine": {"run": command, **keys}}, **(settings or {})}, folder)
        result = run.last.job("mine")
        assert not [process for process, environment in our_processes().items() if MARKER in environment]
        return result

    return run


def line_of(text, file="ranks.py"):
    return next(n for n, line in enumerate((THEIRS / file).read_text().splitlines(), 1) if text in line)


@pytest.mark.parametrize(("launcher", "options"), [("ray", "--loader ray --load_s 0.15"), ("torchrun", "--lag_s 0.1")])
def test_what_is_observed_agrees_with_the_scripts_own_timers(job, launcher, options):
    result = job(f"python planted.py {launcher} {options}", launcher=launcher, metrics=OWN_TIMERS)
    assert result.status == "completed", (result.failure, job.last.log_file.read_text())
    value = {metric.name.removeprefix("mine."): metric.value for metric in result.metrics}
    assert value["steps_per_s"] == pytest.approx(value["own/rate"], rel=0.1)
    assert value["data_wait_share"] == pytest.approx(value["own/share"], rel=0.1)
    assert value["checkpoint_blocked_s"] == pytest.approx(value["own/saving"], rel=0.1)
    assert 0 < value["first_step_s"] < value["seconds"]
    assert (result.details["steps"], result.details["checkpoints"]) == (60, 3)
    assert [check.detail for check in result.checks if check.name == "placement"] == ["ran on trainers (1 node, A100)"]
    if launcher == "torchrun":
        assert (result.details["ranks"], result.details["slowest_rank"]) == (3, 1)
    else:
        assert len(list(Path(result.details["checkpoint_dir"]).glob("*/checkpoint_*/1.pt"))) == 3


@pytest.mark.parametrize("launcher", ["ray", "torchrun"])
def test_the_first_rank_to_fail_is_named_with_its_line_even_if_the_driver_exits_0(job, launcher):
    failure = job(f"python ranks.py {launcher} raises", launcher=launcher).failure
    assert (failure.kind, failure.rank) == ("user code", 1)
    assert failure.message.endswith(f"rank 1: KeyError: 'no such column' (ranks.py, line {line_of('KeyError')})")
    assert failure.message.startswith("the command exited with 0") == (launcher == "ray")
    assert failure.frames[-1].endswith('raise KeyError("no such column")')
    assert any("no such column" in line for line in failure.log_end)
    assert not any("Connection" in line for line in failure.log_end)  # which is what rank 0 has to say


@pytest.mark.parametrize("launcher", [pytest.param("ray", marks=pytest.mark.extended), "torchrun"])
def test_a_killed_rank_is_worth_another_try(job, launcher):
    failure = job(f"python ranks.py {launcher} dies", launcher=launcher).failure
    assert (failure.kind, failure.rank) == ("infrastructure", 1), failure


@pytest.mark.parametrize("launcher", ["ray", pytest.param("torchrun", marks=pytest.mark.extended)])
def test_a_hang_shows_where_each_rank_is(job, launcher):
    failure = job(f"python ranks.py {launcher} hangs", {"deadlines.stall_s": 45}, launcher=launcher).failure
    stacks = "\n".join(failure.frames)
    assert "deadlines.stall_s" in failure.message
    assert f"ranks.py:{line_of('sleep(3600)')} in train: time.sleep(3600)" in stacks.partition("rank 1 on")[2]
    assert f"ranks.py:{line_of('all_reduce')} in train" in stacks


def test_ranks_outside_the_role_fail_with_the_fix(job):
    failure = job("python ranks.py ray strays").failure
    assert "ran on data (1 node); expected trainers, the train nodes. Take label_selector" in failure.message


def test_a_shell_script_gets_its_files_its_variables_and_no_secret_gets_out(job, folder, monkeypatch):
    monkeypatch.setenv("THEIR_TOKEN", "t0k$HOME")
    (folder / "rows.parquet").write_text("7")
    (folder / "job.sh").write_text(
        'echo "the token is $WANDB_API_KEY"\n'
        "test $WANDB_API_KEY = 't0k$HOME' -a $MODE = fast -a ! -e written\n"
        'touch written "$NIGHTTRAIN_CHECKPOINT_DIR/$NIGHTTRAIN_RUN_ID"\n'
        """echo '{"rows": 1}'; echo "INFO {'rows': '$(cat rows.parquet)'}"\n"""
    )
    env = {"WANDB_API_KEY": "{{ $THEIR_TOKEN }}", "MODE": "fast"}
    result = job("bash -e job.sh", env=env, metrics={"rows": "higher"})
    assert result.metric("mine.rows").value == 7, result.failure
    assert Path(result.details["checkpoint_dir"], job.last.id).exists()
    assert "the token is ***" in job.last.log_file.read_text()
    assert not [file for file in job.last.folder.files() if b"t0k" in file.read_bytes()]
    assert job.last.job("mine").status == "completed"  # it finds a clean folder again


def test_a_job_that_exits_0_is_not_green_if_a_child_failed(job, folder):
    (folder / "child.py").write_text("open('corpus/rows.txt')\n")
    (folder / "corpus").mkdir()
    (folder / ".gitignore").write_text("corpus/\n")
    failure = job("python -c 'import apex' || true; python child.py & wait").failure
    assert failure.message.startswith("the command exited with 0, but FileNotFoundError")
    assert "(child.py, line 1). corpus is not sent to the nodes (ignored by git)." in failure.message


def test_what_lingers_fails_the_job_and_is_ended(job, folder):
    (folder / "leaky.py").write_text(
        "import ray, subprocess\n"
        "subprocess.Popen(['sleep', '3601'], start_new_session=True)\n"
        "@ray.remote(num_cpus=0)\n"
        "class Server: ...\n"
        "ray.get(Server.options(name='server', lifetime='detached').remote().__ray_ready__.remote())\n"
        f"print({json.dumps({'loss': float('nan')})!r})\n"
    )
    failure = job("python leaky.py", metrics={"loss": "lower", "los": "lower"}).failure
    assert "left `sleep 3601`, the detached actor server running" in failure.message
    assert "loss ended as NaN, which is not a finite number" in failure.message
    assert "the script gave no los, only loss" in failure.message
    assert not [process for process in our_processes() if "Server" in " ".join(process.cmdline())]
