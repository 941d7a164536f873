"""`jobs:` and `stages:`, as far as `check` sees them."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from nighttrain.cluster.jobs.inspection import check_nodes
from nighttrain.cluster.jobs.project import files
from nighttrain.cluster.requirements import applicable
from nighttrain.cluster.scripts.environment import JobEnvironment
from nighttrain.cluster.scripts.launchers import ranks_by_node
from nighttrain.common.redaction import redact
from nighttrain.configs.describe import describe_changes, describe_plan
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan
from nighttrain.configs.template import settings_template
from nighttrain.errors import InputError
from tests.support.wheels import write_wheel

MINE = "jobs: {mine: {run: python train.py, metrics: {loss: lower}}}\n"


@pytest.fixture
def plan(tmp_path):
    def make(text, name="nightly", only=(), **overrides):
        (tmp_path / "nighttrain.yaml").write_text(text)
        overrides = {"data.generated_rows": 8} | overrides
        return make_plan(Request(name, tmp_path, overrides=overrides, only=only))

    (tmp_path / "train.py").write_text("import helper\n")
    return make


def write(folder, **texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_the_five_lines_that_init_writes_make_a_nightly_of_one_script_without_data(plan):
    lines = settings_template().splitlines()
    start = lines.index("# stages: [mine]")
    lines[start : start + 5] = [line.removeprefix("# ") for line in lines[start : start + 5]]
    found = plan("\n".join(lines))
    assert (found.stages, found.catalog, [group.role for group in found.layout.groups]) == (["mine"], None, ["train"])


@pytest.mark.parametrize(
    ("text", "stages", "roles"),
    [
        (MINE, "ingest train validate sendrecv signal mine", "train data validate"),
        (MINE + "stages: [mine, ingest]", "mine ingest", "train data"),
        ("stages: [train, signal]", "train validate signal", "train data validate"),
        ("stages: [train, ingest, validate]\nvalidation.fn: inline", "train ingest validate", "train data"),
        (MINE + "stages: mine\njobs.mine.extra_roles: [data]", "mine", "train data"),
        (MINE + "nightly: {stages: [mine], jobs.mine.role: data}", "mine", "data"),
        (MINE + "stages: [mine]\njobs.mine.role: validate", "mine", "validate"),
    ],
)
def test_stages_choose_the_order_and_the_clusters_roles(plan, text, stages, roles):
    found = plan(text)
    assert (found.stages, [group.role for group in found.layout.groups]) == (stages.split(), roles.split())
    assert describe_plan(found)[0] == f"nightly/full: {', '.join(stages.split())}"


def test_other_deployments_keep_their_stages_and_only_picks_a_job(plan):
    limited = MINE + "alerts.limits: [{metric: mine.loss, max: 1}]\n"
    assert plan(limited + "stages: [mine]", "p2p/signal").stages == ["signal"]
    assert plan(limited, only=["mine"]).stages == ["mine"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINE + "stages: [mien]", "no stage mien. Did you mean mine?"),
        ("stages: [train-each-way]", "no stage train-each-way"),
        ("stages: [validate, train]", "validate needs the result of train. List train before it"),
        ("stages: [signal, signal]", "listed twice"),
        ("stages: []", "stages is .*at least 1 item"),
        ("stage: [signal]", "Did you mean stages?"),
        ("p2p/signal: {stages: [signal]}\njobs: [mine]", "expected `key: value`"),
        ("jobs: {mine: python train.py}", "needs its command under `run`"),
        ("jobs: {mine: {}}", "mine.run is missing"),
        ("jobs: {mine: {run: ls, lancher: ray}}", "Did you mean launcher?"),
        ("jobs: {mine: {run: ls, launcher: mpirun}}", "jobs.mine.launcher is 'mpirun'.*'ray' or 'torchrun'"),
        ("jobs: {mine: {run: ls, metrics: [loss]}}", "jobs.mine.metrics: expected `key: value`"),
        ("jobs: {mine: {run: ls, metrics: {val.loss: less}}}", "jobs.mine.metrics.val.loss is 'less'"),
        ("jobs: {mine: {run: ls, env: {WANDB_MODE: off}}}", "WANDB_MODE is False: put it in quotes"),
        ("jobs: {mine: {run: ls, env: {A: '{{ $NOT_EXPORTED }}'}}}", "jobs.mine.env.A: NOT_EXPORTED is not set"),
        ("jobs: {mine: {run: ls, env: {A: '{{ prefect.blocks.a }}'}}}", "a reference is"),
        ("jobs:\n  mine:\n    env:\n      A: {{ $B }}", "in quotes"),
        ("jobs: {mine: {run: ls, workers: 2}}", "workers is for `launcher: torchrun`"),
        ("jobs: {mine: {run: cd a && A=1 torchrun a.py}}", "Set `launcher: torchrun`"),
        ("jobs: {mine: {run: python\xa0train.py}}", "no-break space"),
        ("jobs: {train: {run: ls}}", "such as my-train"),
        ("jobs: {checkpoint: {run: ls}}", "such as my-checkpoint"),
        ("jobs: {Mine: {run: ls}}", "lower-case"),
        (MINE + "code.benchmarks: {mine: a:b}", "in code.benchmarks too"),
        (MINE + "alerts.limits: [{metric: mine.los, max: 1}]", "Did you mean mine.loss?"),
        (MINE + "stages: [mine]\ncluster.file: gpu-only\njobs.mine.role: data", "needs data nodes"),
        ("jobs: {mine: {run: python trian.py}}", "runs trian.py, which does not exist"),
        ("jobs: {mine: {run: train.py}}", "Write `python train.py`"),
        ("jobs: {mine: {run: torchrun --nproc_per_node 8 train.py}}", "Set `launcher: torchrun`"),
        ('jobs: {mine: {run: echo "a}}', "is not a shell command"),
        (MINE + "code.include: [../secrets]", "inside the project"),
        (MINE + "code.include: [rows.csv]", "rows.csv does not exist"),
        (MINE + "code.packages: [no-such-package]", "no-such-package cannot be installed"),
    ],
)
def test_mistakes_are_refused_with_their_fix(plan, text, message):
    with pytest.raises(InputError, match=message):
        plan(text)


def test_stages_cannot_be_set_for_another_deployment(plan):
    with pytest.raises(InputError, match="use --only"):
        plan("", "p2p/signal", stages=["signal"])


def test_layers_merge_key_by_key(plan):
    text = "jobs: {mine: {run: ls, env: {A: 1, B: b}}}\nnightly: {jobs: {mine: {env: {C: c}}}, stages: [mine]}"
    job = plan(text, **{"jobs.mine.env.B": None, "jobs.mine.run": "pwd"}).settings.jobs["mine"]
    assert (job.run, job.env) == ("pwd", {"A": "1", "C": "c"})


def test_secrets_are_neither_shown_nor_stored(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("EPOCHS", "2")
    env = {"HF_TOKEN": "written-out", "A": "x-{{ prefect.blocks.secret.pin }}", "EPOCHS": "{{$EPOCHS}}"}
    found = plan(MINE + "stages: [mine]", **{"jobs.mine.env": env})
    request = Request("nightly", tmp_path, overrides={"jobs.mine.env": env})
    shown = [found.settings.shown(), describe_changes(found), request.without_secrets(), request.command()]
    assert "written-out" not in json.dumps(shown)
    resolved = JobEnvironment.resolve("mine", found.settings.jobs["mine"], {"pin": "q7zq"}.get)
    assert resolved.values == {"HF_TOKEN": "written-out", "A": "x-q7zq", "EPOCHS": "2"}
    assert redact("written-out q7zq epoch 2") == "*** *** epoch 2"


def test_small_data_goes_with_a_job_and_check_says_what_stays(plan, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_DATA_BYTES", 100)
    write(tmp_path, **{"rows.parquet": "1", "photos/1.jpg": "1" * 60, "photos/2.jpg": "1" * 60, "photos/load.py": ""})
    write(tmp_path, **{".gitignore": "out/", "out/a/keep.csv": "", "out/a/.env": "", "out/old.csv": ""})
    found = plan(MINE + "stages: [mine]\ncode.include: [out/a]")
    assert [line for line in describe_plan(found) if "Goes" in line or "Stays" in line] == [
        "  Goes to the nodes: rows.parquet, train.py, photos/load.py, out/a/keep.csv",
        "  Stays (a secret): out/a/.env",
        "  Stays (data, of which at most 0 MiB go in all): photos",
        "  Stays (hidden): .gitignore",
        "  Stays (ignored by git): out/old.csv",
        "  Stays (settings): nighttrain.yaml",
    ]
    write(tmp_path, **{"out/run.py": ""})
    with pytest.raises(InputError, match=r"runs out/run.py, which is not sent to the nodes \(ignored by git\)"):
        plan("jobs: {mine: {run: python out/run.py}}")


@pytest.mark.parametrize(
    ("command", "counts"),
    [
        ("python train.py", {"train.py", "helper.py"}),
        ("python -m train --config conf.json", {"train.py", "helper.py", "conf.json"}),
        ("bash job.sh", {"job.sh", "train.py", "helper.py"}),
        ("make all", {"train.py", "helper.py", "conf.json", "job.sh", "other.py", "Makefile"}),
    ],
)
def test_a_jobs_digest_follows_the_files_that_it_may_run(plan, tmp_path, command, counts):
    write(
        tmp_path, **{"helper.py": "", "conf.json": "{}", "job.sh": "python -m train", "other.py": "", "Makefile": "a"}
    )

    def digest():
        return plan(f"stages: [mine]\njobs.mine.run: {command}").code_digests["jobs.mine.run"]

    moved = set()
    for name in ["train.py", "helper.py", "conf.json", "job.sh", "other.py", "Makefile"]:
        before = digest()
        (tmp_path / name).write_text((tmp_path / name).read_text() + "\n#")
        moved |= {name} if digest() != before else set()
    assert moved == counts


def test_a_rehearsal_installs_a_missing_package_beside_this_environment(plan, tmp_path):
    write(tmp_path, **{"mine.py": "import their_lib\ndef build(): ..."})
    packages = {"code.packages": [write_wheel(tmp_path / "wheels")], "code.benchmarks": {"b": "mine:build"}}
    cluster = plan("stages: [b]", **packages).cluster
    assert (cluster.installed["their_lib"], "numpy" in cluster.installed, find_spec("their_lib")) == (
        "1.0",
        False,
        None,
    )
    assert subprocess.run([cluster.python, "-c", "import their_lib, numpy, nighttrain"], cwd="/").returncode == 0
    assert plan(MINE, **{"code.packages": ["numpy>=1"]}).cluster.python == sys.executable


def test_everything_that_a_node_lacks_is_named_at_once(plan):
    machine = {"python": "3.11.0", "gpu": None, "packages": {"torch": None, "numpy": "1.0"}}
    with pytest.raises(InputError, match=r"it lacks torch.*it has numpy 1.0, and needs >=2"):
        check_nodes(
            [{"labels": {}, "is_head": True, "machine": machine}], plan("").cluster, applicable(["torch", "numpy>=2"])
        )


@pytest.mark.parametrize(("trainers", "gpus", "counts"), [(16, 8, [8, 8]), (9, 8, [5, 4]), (1, 8, [1]), (3, 0, [2, 1])])
def test_ranks_fill_as_few_nodes_as_they_can(plan, trainers, gpus, counts):
    layout = plan("stages: [signal]").layout
    layout.trainers, layout.train_group.gpus_per_node, layout.train_group.max_nodes = trainers, gpus, 2
    assert ranks_by_node(layout, "train") == counts
    assert ranks_by_node(layout, "train", workers=1) == [1]
