from types import SimpleNamespace

import pytest
import torch
from pyarrow.fs import LocalFileSystem

from nighttrain.selftest.training import RECIPE
from nighttrain.storage import Location
from nighttrain.train.checkpoints.manifest import Manifest
from nighttrain.train.checkpoints.saver import Saver
from nighttrain.train.settings import CheckpointSettings
from tests.support.simulated_gpu import simulated_gpus


def write(state, uri, **_):
    torch.save(state, f"{uri}/state.pt")


@pytest.mark.parametrize(
    "way", [{"mode": "async"}, {"mode": "sync"}, {"mode": "custom"}, {"mode": "custom", "fn": f"{__name__}:write"}]
)
def test_a_gpus_checkpoint_holds_its_step_and_loads_plainly_on_a_cpu(tmp_path, monkeypatch, way):
    """Ray Train's real part in saving is tested with the train stage. Its workers cannot have simulated GPUs."""
    storage = SimpleNamespace(storage_filesystem=LocalFileSystem())
    context = SimpleNamespace(get_world_rank=lambda: 0, get_storage=lambda: storage)
    monkeypatch.setattr("ray.train.get_context", lambda: context)
    monkeypatch.setattr("ray.train.report", lambda *_, checkpoint_upload_fn=int, **__: checkpoint_upload_fn())
    with simulated_gpus():
        saver = Saver(Location(uri=str(tmp_path)), CheckpointSettings(**way), validate=False)
        state = {"model": {"weight": torch.zeros(4, device="cuda:3")}}
        saver.allocate(state)
        state["model"]["weight"].add_(5)  # the step is still queued
        saver.save(lambda: state, Manifest(step=1, epoch=1, metrics={}, recipe=RECIPE, data={}), lambda _: None)
        saver.finish()
    weight = torch.load(tmp_path / "step-0000001/state.pt", weights_only=True)["model"]["weight"]
    assert (weight.device.type, weight.tolist()) == ("cpu", [5] * 4)
