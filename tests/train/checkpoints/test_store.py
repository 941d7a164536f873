import json
from datetime import UTC, datetime
from functools import partial

import pytest
import torch

from nighttrain.errors import InputError
from nighttrain.record import Failure
from nighttrain.train.checkpoints.manifest import Validation
from nighttrain.train.checkpoints.retention import best_first, prune
from nighttrain.train.checkpoints.store import CheckpointStore, StoredCheckpoint, folder_name, write_manifest
from nighttrain.train.checkpoints.transfer import write_file
from nighttrain.train.proofs import check_reads_back
from nighttrain.train.settings import CheckpointSettings
from tests.support.data import RECIPE, manifest_at


@pytest.fixture
def store(place):
    return CheckpointStore(place, RECIPE)


def state_at(step):
    return {"position": {"step": step}, "model": {"weight": torch.full((100,), step)}}


def save(store, step, recipe=RECIPE, whole=True, **outcome):
    folder = store.root / "job" / folder_name(step)
    files = {"state.pt": write_file(folder / "state.pt", partial(torch.save, state_at(step)))}
    if whole:
        write_manifest(folder, manifest_at(step, recipe).model_copy(update={"files": files}))
    if outcome:
        StoredCheckpoint.at(folder).record(
            Validation(attempt=1, job_id="job", way="inline", started_at=datetime.now(UTC), **outcome)
        )
    return folder


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(bytes(content))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: flip_a_bit(folder / "state.pt"),
        lambda folder: (folder / "state.pt").write_bytes((folder / "state.pt").read_bytes()[:-1]),
        lambda folder: (folder / "state.pt").delete_file(),
        lambda folder: (folder / "manifest.json").delete_file(),
        lambda folder: (folder / "manifest.json").write_bytes(b'{"version": 1, "st'),
    ],
)
def test_a_partial_or_damaged_checkpoint_is_never_resumed_from_or_best(store, damage):
    save(store, 1, metrics={"accuracy": 0.1})
    damage(save(store, 2, metrics={"accuracy": 0.9}))
    assert not check_reads_back(store, state_at(2)).passed
    assert store.latest_whole()[0].load()["position"] == {"step": 1}
    assert [one.step for one in best_first(store.checkpoints(), CheckpointSettings())] == [1]


def test_reading_back_compares_with_the_live_state(store):
    save(store, 1)
    assert check_reads_back(store, state_at(1)).passed
    other = check_reads_back(store, state_at(1) | {"model": state_at(2)["model"]})
    assert not other.passed
    assert "state.model.weight" in other.detail


def test_another_recipes_checkpoint_is_neither_resumed_from_nor_touched(store):
    other = save(store, 5, RECIPE.model_copy(update={"seed": 1}), metrics={"accuracy": 0})
    abandoned = save(store, 6, whole=False)
    store.clear_abandoned()
    assert store.latest_whole() == (
        None,
        ["Training started from the beginning, because of a change in seed. The earlier checkpoints are kept."],
    )
    assert ((other / "state.pt").exists(), (abandoned / "state.pt").exists()) == (True, False)


def test_what_a_users_job_saved_is_never_taken_for_abandoned(store):
    (theirs := store.root / "jobs" / "step-1-1" / "model.pt").write_bytes(b"weights")
    store.clear_abandoned()
    assert theirs.exists()


@pytest.mark.parametrize("earlier", [{"theirs:Model": "before"}, {}])
def test_other_code_starts_afresh_says_why_and_deletes_nothing(place, earlier):
    theirs = RECIPE.model_copy(update={"model": "theirs:Model", "code_digests": {"theirs:Model": "after"}})
    store = CheckpointStore(place, theirs)
    old = save(store, 5, theirs.model_copy(update={"code_digests": earlier}), metrics={"accuracy": 0})
    resumed, [why] = store.latest_whole()
    assert (resumed, "a change in your code" in why) == (None, True)
    save(store, 1, theirs, metrics={"accuracy": 1})
    store.clear_abandoned()
    prune(store, CheckpointSettings(keep_best=0))
    assert (store.latest_whole()[0].step, store.latest_whole()[1], (old / "state.pt").exists()) == (1, [], True)


@pytest.mark.parametrize("name", ["mae", "wer", "top1_err", "val_loss", "f1"])
def test_nothing_is_deleted_by_a_metric_whose_direction_is_not_stated(store, name):
    for step in (1, 2, 3):
        save(store, step, metrics={name: step})
    for best_by in (None, name):
        assert prune(store, CheckpointSettings(keep_best=1, best_by=best_by)) == []


def test_a_newer_manifest_is_refused(store):
    (save(store, 1) / "manifest.json").write_bytes(json.dumps({"version": 2}).encode())
    with pytest.raises(InputError, match="newer nighttrain"):
        store.checkpoints()


def test_pruning_keeps_the_best_the_latest_and_all_that_are_unfinished(store):
    folders = [
        save(store, 1, metrics={"accuracy": 0.2}),
        save(store, 2, metrics={"accuracy": 0.9}),
        save(store, 3),  # awaits validation
        save(store, 4, failure=Failure(kind="user code", message="")),
        save(store, 5, metrics={"accuracy": 0.5}),
        save(store, 6, metrics={"accuracy": 0.1}),
        save(store, 7, whole=False),  # uploading
    ]
    assert [one.step for one in prune(store, CheckpointSettings(keep_best=1))] == [5, 1]
    assert [(folder / "state.pt").exists() for folder in folders] == [False, True, True, True, False, True, True]
    assert (store.checkpoints()[0].state, store.checkpoints()[0].scores) == ("pruned", {"accuracy": 0.2})


def test_pruning_keeps_a_whole_checkpoint_when_the_best_has_been_damaged(store):
    save(store, 1, metrics={"accuracy": 0.5})
    flip_a_bit(save(store, 2, metrics={"accuracy": 0.9}) / "state.pt")
    prune(store, CheckpointSettings(keep_best=1))
    assert store.latest_whole()[0].step == 1


@pytest.mark.parametrize(
    ("name", "settings", "best"),
    [
        ("loss", {}, 1),
        ("accuracy", {}, 2),
        ("fid", {"best_is": "lowest"}, 1),
        ("mae", {"best_by": "mae", "best_is": "lowest"}, 1),
        ("loss_margin", {"best_is": "highest"}, 2),
        ("f1", {"best_by": "absent", "best_is": "highest"}, None),
        ("accuracy", {"best_is": "lowest"}, None),
    ],
)
def test_their_own_metric_ranks_checkpoints(store, name, settings, best):
    for step in (1, 2):
        save(store, step, metrics={name: step})
    assert next((one.step for one in best_first(store.checkpoints(), CheckpointSettings(**settings))), None) == best
