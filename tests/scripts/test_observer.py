"""The observer in real processes, without a cluster."""

import ast
import io
import json
import subprocess
import sys
import time
import uuid
import zipfile
from types import SimpleNamespace

import pytest

from nighttrain.cluster.scripts import figures, shipping, stage
from nighttrain.cluster.scripts.failures import first_failure
from nighttrain.cluster.scripts.node import Launcher, Update
from nighttrain.cluster.scripts.observations import Observations
from nighttrain.cluster.scripts.observer.config import VARIABLE, Config
from tests.support.commands import wait_until

TRAINS = """
import torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def step(batch):
    model(batch).sum().backward()
    optimizer.step()
"""
LOOP = "for batch in torch.utils.data.DataLoader(torch.ones(12, 2)): step(batch)\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    project = tmp_path / "working_dir_files"
    project.mkdir()
    monkeypatch.chdir(project)
    zipfile.ZipFile(io.BytesIO(shipping.observer_archive())).extractall(tmp_path / "observer")
    config = Config(uuid.uuid4().hex, str(tmp_path), "train", {}, {}, None, 0, True, True, str(tmp_path))

    def run(script, command="python job.py", **env):
        (project / "job.py").write_text(script)
        env |= {VARIABLE: json.dumps(config._asdict()), "PYTHONPATH": f"{tmp_path}/observer:{tmp_path}/libraries"}
        launcher, seen = Launcher(config, "node", command, {None: env}), Observations(time.time())
        wait_until(lambda: (seen.add("node", launcher.poll()), seen.exits)[1], "the command to end")
        seen.add("node", launcher.poll())
        return seen

    return run


def test_each_hook_finds_its_place_in_this_torch_and_ray(run):
    seen = run(
        "import ray.data, ray.train.torch, torch.distributed.checkpoint, torch.distributed.run, safetensors.torch\n"
        "import ray.train.v2._internal.execution.worker_group.thread_runner, sys\n"
        f"{TRAINS}{LOOP}"
        "[patcher] = [one for one in sys.meta_path if type(one).__name__ == 'Patcher']\n"
        "assert not patcher._waiting, patcher._waiting\n"
        "assert torch.save.__wrapped__ and torch.distributed.checkpoint.async_save.__wrapped__\n"
    )
    assert (first_failure(seen, {}), seen.missing_hooks, seen.ranks[0].steps) == (None, {}, 12)


def test_the_script_still_runs_when_hooks_have_moved_and_the_notes_say_what_is_missing(run, tmp_path):
    ray = tmp_path / "libraries/ray"
    (ray / "data").mkdir(parents=True)
    for name in ("__init__.py", "data/__init__.py"):
        (ray / name).touch()
    (ray / "data/iterator.py").write_text("class DataIterator: ...")
    seen = run(f"import ray.data.iterator\n{TRAINS}{LOOP}")
    assert first_failure(seen, {}) is None
    notes = "\n".join(figures.notes(seen, {}))
    assert "Not observed: the wait for data" in notes
    assert "_iter_batches" in notes
    assert "Not observed: what ray.train.report was given" in notes
    assert [one.name for one in figures.measured("j", seen, 1)] == ["j.steps_per_s", "j.seconds", "j.first_step_s"]


def test_a_compiled_step_is_counted_and_the_observer_makes_it_compile_nothing_twice(run):
    compiles = "torch._dynamo.config.error_on_recompile = True\nstep = torch.compile(step, backend='eager')\n"
    seen = run(f"{TRAINS}{compiles}{LOOP}print(dict(frames=torch._dynamo.utils.counters['frames']['total']))")
    assert (first_failure(seen, {}), seen.ranks[0].steps) == (None, 12)
    alone = subprocess.run([sys.executable, "job.py"], capture_output=True, text=True, check=True).stdout
    assert int(seen.values[None]["frames"]) < ast.literal_eval(alone)["frames"] + 4  # 27 more if it is traced


@pytest.mark.parametrize(
    ("script", "command", "message"),
    [
        ("1 / 0", "python job.py | cat", "ZeroDivisionError: division by zero (job.py, line 1)"),
        ("x = (", "python job.py", "SyntaxError"),
        ("import sys; sys.exit(3)", "python job.py & wait", "the command exited with 0, but job.py exited with 3"),
        (
            "import sys\nwith open(__file__):\n sys.exit(3)",
            "python -m job || true",
            "the command exited with 0, but job.py exited with 3",
        ),
        ("import multiprocessing as m; m.Process(target=int, args='x').start()", "python job.py", "exited with 1"),
        ("import sys\ntry: {}[1]\nexcept KeyError: sys.exit(1)", "python job.py", "KeyError: 1 (job.py, line 2)"),
        ("", "pyton job.py", "the command exited with status 127: a program was not found"),
        ("import os; os.abort()", "ulimit -c 0; exec python job.py", "was ended by signal 6"),
        ("import sys\ndef f():\n try: sys.exit(2)\n except SystemExit: pass\nf(); sys.exit()", "python job.py", None),
        ("import os; os._exit(0)", "python -c 'import apex' || python job.py", None),
    ],
)
def test_how_a_process_ended_is_known_whatever_its_parent_does(run, script, command, message):
    failure = first_failure(run(script, command), {})
    assert failure is None if message is None else message in failure.message


def test_another_sitecustomize_still_runs(run, tmp_path):
    (tmp_path / "libraries").mkdir()
    (tmp_path / "libraries/sitecustomize.py").write_text("import os; os.environ['THEIRS'] = '1'")
    assert first_failure(run("import os; os.environ['THEIRS']"), {}) is None


def printed(*lines):
    seen = Observations(0)
    seen.add("node", Update([], list(lines), [], {}))
    metrics, check = figures.own_metrics("j", {"loss": "lower"}, seen)
    return metrics[0].value if check.passed else check.detail


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([(None, '{"loss":9}'), (None, '{"loss":2.5e-1,"note":"a}"}'), (None, '{"other": 1}')], 0.25),
        ([(None, "\x1b[32m 50%|##| {bar} [00:01]{'loss': '0.5', 'lr': 1e-05}\x1b[0m")], 0.5),
        ([(1, '{"loss": 2}'), (0, '{"loss": 1}'), (1, '{"loss": 3}')], 1),
        ([(None, '{"loss": 1}'), (None, '(Actor pid=1, ip=10.0.0.1) {"loss": 2}')], 1),
        ([(None, '(Actor pid=1) {"loss": 2}')], 2),
        ([(None, '{"loss": Infinity}'), (None, '{"loss": 1}')], 1),
        ([(None, '{"loss": 1}'), (None, "{'loss': nan}")], "loss ended as nan, which is not a finite number."),
        ([(0, '{"loss": 1}'), (1, '{"loss": null}')], "loss ended as null, which is not a finite number."),
        ([(None, '{"train_loss": 1}')], "the script gave no loss, only train_loss. Did you mean train_loss?"),
    ],
)
def test_the_last_value_printed_counts_and_must_be_finite_on_every_rank(lines, expected):
    assert printed(*lines) == expected


def test_a_script_reaches_its_checkpoint_prefix_on_our_s3_server_and_not_on_aws(run, bucket):
    context = SimpleNamespace(run_folder=bucket, attempt=1)
    variables = stage._variables(context, "mine", Config(*[""] * len(Config._fields)), bucket / "job", 1)
    script = """
import os, boto3, pyarrow.fs
filesystem, path = pyarrow.fs.FileSystem.from_uri(os.environ["NIGHTTRAIN_CHECKPOINT_DIR"])  # as Ray Train does
filesystem.open_output_stream(f"{path}/arrow").close()
boto3.client("s3").put_object(Bucket=path.partition("/")[0], Key="job/boto")
"""
    assert first_failure(run(script, **variables), {}) is None
    assert sorted(file.name for file in (bucket / "job").files()) == ["arrow", "boto"]


@pytest.mark.parametrize("ending", ["raise RuntimeError(ecc)", "print(ecc, flush=True); os.abort()"])
def test_a_gpus_hardware_fault_is_not_the_scripts(run, ending):
    script = f"import os\necc = 'CUDA error: uncorrectable ECC error encountered'\n{ending}"
    failure = first_failure(run(script, "ulimit -c 0; exec python job.py"), {"node": "gpu-7"})
    assert (failure.kind, failure.message.startswith("hardware fault of a GPU")) == ("infrastructure", True)
