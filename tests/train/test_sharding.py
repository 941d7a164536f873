"""FSDP2 and its checkpoints on Gloo. Three processes form groups of two, one and three ranks in turn."""

import os
import pickle

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict

from nighttrain.cluster.jobs.rendezvous import join_process_group
from nighttrain.errors import CheckError, InputError
from nighttrain.selftest.sharding import RECIPE as LM
from nighttrain.selftest.training import RECIPE as IMAGE
from nighttrain.storage import Location
from nighttrain.train.checkpoints.manifest import Manifest
from nighttrain.train.checkpoints.parts import OwnShards
from nighttrain.train.checkpoints.shards import flatten, is_sharded, whole
from nighttrain.train.checkpoints.snapshot import Snapshot
from nighttrain.train.checkpoints.store import DamagedCheckpoint, StoredCheckpoint, write_manifest
from nighttrain.train.checkpoints.transfer import write_file
from nighttrain.train.learner import Learner
from nighttrain.train.workloads.choice import workload_of

pytestmark = pytest.mark.slow
CPU, STEPS, SAVED_AT = torch.device("cpu"), 6, 3


def classifier(classes):
    """Of two classes, so that a third rank has none of the last layer."""
    blocks = [nn.Sequential(nn.Conv2d(5, 5, 3, padding=1), nn.GroupNorm(1, 5), nn.ReLU()) for _ in range(2)]
    return nn.Sequential(nn.Conv2d(3, 5, 3), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(5, classes))


def shards_itself(classes):
    from torch.distributed.fsdp import fully_shard

    return fully_shard(classifier(classes))


SHARDED = {"strategy": "fsdp2", "trainers": 2, "batch_size": 3, "accumulation_steps": 2, "clip_grad_norm": 0.1}
RECIPES = {
    "lm": LM.model_copy(update=SHARDED | {"activation_checkpointing": True, "sequence_length": 16}),
    "image": IMAGE.model_copy(update=SHARDED | {"model": f"{__name__}:classifier", "classes": ["a", "b"]}),
}


def rows(name, step):
    """Eleven, so that neither the ranks nor their passes get equal shares."""
    generator = torch.Generator().manual_seed(step)
    if name == "image":
        return torch.randn(11, 3, 8, 8, generator=generator), torch.randint(2, (11,), generator=generator)
    tokens = torch.randint(20, (11, 17), generator=generator)
    return tokens[:, :-1], tokens[:, 1:]


def train(learner, name, steps):
    rank, ranks, losses = dist.get_rank(), dist.get_world_size(), []
    for step in steps:
        inputs, targets = (one[rank::ranks] for one in rows(name, step))
        dist.all_reduce(loss := learner.step(inputs, targets, weight=len(targets) * ranks / 11))
        losses.append(loss.item() / ranks)
    return losses


def gathered(learner):
    state = learner.state()
    return {key: whole(value).clone() for key, value in flatten(state) if key[0] != "random" and torch.is_tensor(value)}


def save(learner, recipe, folder):
    part = OwnShards(Snapshot().take(learner.state()), dist.group.WORLD)
    files = part.complete(lambda: {name: write_file(folder / name, how) for name, how in part.writers.items()}, folder)
    if dist.get_rank() == 0:
        write_manifest(folder, Manifest(step=SAVED_AT, epoch=0, metrics={}, recipe=recipe, data={}, files=files))
    dist.barrier()


def in_groups(rank, folder):
    torch.set_num_threads(1)
    found = {}
    for ranks in (2, 1, 3):
        if rank >= ranks:
            continue
        join_process_group(dist.FileStore(str(folder / f"store-{ranks}")), rank, ranks, CPU, timeout_s=300)
        for name, recipe in RECIPES.items():
            stored = Location(uri=str(folder / name))
            if ranks == 2:
                learner = Learner(workload_of(recipe), CPU, STEPS)
                found[name, "losses"] = train(learner, name, range(SAVED_AT))
                save(learner, recipe, stored)
                found[name, "saved"] = gathered(learner)
                found[name, "losses"] += train(learner, name, range(SAVED_AT, STEPS))
                found[name, "last"] = gathered(learner)
            if ranks == 1:
                plain = {"strategy": "ddp", "trainers": 1, "accumulation_steps": 1, "activation_checkpointing": False}
                alone = Learner(workload_of(recipe.model_copy(update=plain)), CPU, STEPS)
                found[name, "alone"] = train(alone, name, range(STEPS))
            resumed = Learner(workload_of(recipe.model_copy(update={"seed": 7})), CPU, STEPS)
            state = StoredCheckpoint.at(stored).load(room=resumed.room_for())
            assert all(is_sharded(value) for value in state["model"].values())
            resumed.restore(state)
            found[name, ranks, "restored"] = gathered(resumed)
            found[name, ranks, "losses"] = train(resumed, name, range(SAVED_AT, STEPS))
            found[name, ranks, "last"] = gathered(resumed)
            if ranks == 3:
                model, optimizer = get_state_dict(resumed.model, resumed.optimizer)
                dcp.load({"model": model, "optimizer": optimizer}, checkpoint_id=stored.uri)
                found[name, "by dcp"] = gathered(resumed)
        if ranks == 2:
            with pytest.raises(InputError, match="shards its model itself"):
                Learner(workload_of(IMAGE.model_copy(update={"model": f"{__name__}:shards_itself"})), CPU, STEPS)
        dist.destroy_process_group()
    if rank == 0:
        torch.save(found, folder / "found.pt")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    torch.multiprocessing.spawn(in_groups, (folder,), nprocs=3)
    return folder


@pytest.fixture(scope="module")
def found(folder):
    return torch.load(folder / "found.pt")


def assert_same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


@pytest.mark.parametrize("name", RECIPES)
def test_two_ranks_that_accumulate_and_clip_have_the_losses_of_one_process(found, name):
    assert found[name, "losses"] == pytest.approx(found[name, "alone"], abs=1e-5)


@pytest.mark.parametrize("name", RECIPES)
def test_two_ranks_resume_bit_for_bit(found, name):
    assert_same(found[name, 2, "last"], found[name, "last"])


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", RECIPES)
def test_another_number_of_ranks_gets_the_same_state_and_goes_on_alike(found, name, ranks):
    assert_same(found[name, ranks, "restored"], found[name, "saved"])
    assert found[name, ranks, "losses"] == pytest.approx(found[name, "losses"][SAVED_AT:], abs=1e-5)


@pytest.mark.parametrize("name", RECIPES)
def test_plain_dcp_opens_it(found, folder, tmp_path, name):
    assert_same(found[name, "by dcp"], found[name, "saved"])
    dcp_to_torch_save(folder / name, tmp_path / "whole.pt")
    converted = dict(flatten(torch.load(tmp_path / "whole.pt")))
    assert_same({key: converted[key] for key in found[name, "saved"]}, found[name, "saved"])


def test_each_rank_writes_half_and_the_weights_load_without_the_optimizers_files(found, folder, tmp_path):
    sizes = {file.name: file.stat().st_size for file in (folder / "lm").iterdir()}
    assert sizes["__1_0.distcp"] == pytest.approx(sizes["__0_0.distcp"], rel=0.01)
    for name in ("manifest.json", ".metadata", "__0_0.distcp", "__1_0.distcp"):
        (tmp_path / name).write_bytes((folder / "lm" / name).read_bytes())
    stored = StoredCheckpoint.at(Location(uri=str(tmp_path)))
    assert_same(stored.load_weights(), {key[1]: one for key, one in found["lm", "saved"].items() if key[0] == "model"})

    for position in (0, 5000):  # in a piece's header, and among its numbers
        content = bytearray((folder / "lm/__1_0.distcp").read_bytes())
        content[position] ^= 1
        (tmp_path / "__1_0.distcp").write_bytes(content)
        with pytest.raises(DamagedCheckpoint, match=r"__1_0\.distcp is damaged"):
            stored.load_weights()


def test_an_index_cannot_run_code():
    from nighttrain.train.checkpoints.dcp import Reader

    for function in (os.getcwd, torch.load):
        with pytest.raises(CheckError, match="does not belong there"):
            Reader(pickle.dumps(function), bool, print)
