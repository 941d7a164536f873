import errno
import json
import os
import resource
import subprocess
from pathlib import Path

import pytest

from nighttrain.cli.init import init
from nighttrain.errors import InputError
from nighttrain.storage import Location
from tests.support.commands import BIN, nighttrain, sets
from tests.support.data import write_folders


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nightly --set ingest.lodaer=tuned", "Did you mean ingest.loader?"),
        ("nightly --set train.epochs=many", "train.epochs is 'many'"),
        ("nightly --set train.epochs", "KEY=VALUE"),
        ("nightly --config gone.yaml", "gone.yaml does not exist"),
        ("nightly --set cluster.file=gone.yaml", "gone.yaml does not exist"),
        ("nightly --set data.path=empty", "empty"),
        ("nightly --set data.path=few", "too few for 2 trainers"),
        ("nightly --set train.workers=17", "at most 16 GPUs"),
        ("nightly --set cluster.file=fixed", "no validation group"),
        ("nightly --set train.model=mine:build", "No module named 'mine'"),
        ("nightly --set train.weights=gone.pt", "gone.pt does not exist"),
        ("nightly --set storage.uri=few/train/blue/0000.jpg/x", "cannot be written"),
        ("ingest/gpu-only --set ingest.placement=data-nodes", "no data group"),
        ("validate/checkpoint --set validation.checkpoint=empty", "no manifest.json"),
        ("p2p/signal --set p2p.transports=nccl", "real GPU"),
        ("nihgtly", "Did you mean nightly?"),
    ],
)
def test_bad_input_exits_2_before_anything_starts(tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    write_folders(Location(uri=str(tmp_path / "few")), train=3, val=3)
    (tmp_path / "nighttrain.yaml").write_text("data: {generated_rows: 8}")
    home = tmp_path / "home"
    done = nighttrain(
        "run", *arguments.split(), cwd=tmp_path, env={"NIGHTTRAIN_HOME": str(home), "CUDA_VISIBLE_DEVICES": ""}
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert cause in done.stderr
    assert not {"prefect", "clusters", "leases"} & {file.name for file in home.glob("*")}


def test_check_prints_how_the_cluster_is_scaled_down(tmp_path):
    done = nighttrain("check", "ingest/autoscaling", *sets({"data.generated_rows": 8}), cwd=tmp_path)
    assert done.returncode == 0
    assert "data (data): 0–4 × (16 CPU) → 0–2 × (" in done.stdout
    assert "data.generated_rows: 8" in done.stdout
    assert not list(Path(os.environ["NIGHTTRAIN_HOME"]).glob("storage/.probe*"))


def test_init_never_overwrites(tmp_path):
    assert nighttrain("init", cwd=tmp_path).returncode == 0
    (tmp_path / "nighttrain.yaml").write_text("# mine")
    assert nighttrain("init", cwd=tmp_path).returncode == 2
    assert (tmp_path / "nighttrain.yaml").read_text() == "# mine"


def test_cluster_show_gives_groups_and_roles():
    groups = json.loads(nighttrain("cluster", "show", "nightly", "--json").stdout)["groups"]
    assert [(one["role"], one["accelerator"]) for one in groups] == [
        ("train", "A100"),
        ("data", None),
        ("validate", "A10G"),
    ]


def test_help_imports_nothing_heavy_and_has_no_colours_in_a_pipe():
    done = nighttrain("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"pydantic", "numpy", "pyarrow", "prefect", "ray", "torch"}
    assert "Usage" in done.stdout
    assert "\x1b" not in done.stdout


def test_init_on_a_full_disk_leaves_nothing_in_the_way(tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    full = subprocess.run(
        [BIN / "nighttrain", "init"], cwd=tmp_path, preexec_fn=no_room, capture_output=True, text=True
    )
    assert (full.returncode, "cannot be written" in full.stderr, list(tmp_path.iterdir())) == (2, True, [])
    assert nighttrain("init", cwd=tmp_path).returncode == 0


def test_init_leaves_nothing_in_the_way_when_only_its_second_file_does_not_fit(tmp_path, monkeypatch):
    def room_for_one(file, text, encoding):
        if file.name == "prefect.yaml":
            raise OSError(errno.ENOSPC, "No space left on device")
        file.write_bytes(text.encode(encoding))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Path, "write_text", room_for_one)
    with pytest.raises(InputError, match=r"prefect\.yaml cannot be written here: No space left"):
        init()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("key", ["data.path", "storage.uri"])
def test_control_characters_in_a_name_are_escaped(tmp_path, key):
    done = nighttrain("check", "ingest/fixed", *sets({"data.generated_rows": 8, key: '"\\e[2Jname"'}), cwd=tmp_path)
    assert "\x1b" not in done.stdout + done.stderr
    assert "\\u001b[2J" in done.stdout + done.stderr
