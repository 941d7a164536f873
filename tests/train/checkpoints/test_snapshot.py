import io

import pytest
import torch
from torch import nn

from nighttrain.train.checkpoints.snapshot import Snapshot
from nighttrain.train.proofs import first_difference

NEEDS_CUDA = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def training(request):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)).to(request.param)
    model[2].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        model(torch.randn(8, 4, device=request.param)).square().sum().backward()
        optimizer.step()
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "history": [1]}

    return step


def reloaded(state):
    torch.save(state, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


def test_a_snapshot_keeps_its_step_while_training_goes_on(training):
    live = training()
    expected, frozen = reloaded(live), Snapshot().take(live)
    training()
    live["history"].append(2)
    assert first_difference(expected, live)
    assert first_difference(expected, reloaded(frozen)) is None
    assert frozen["model"]._metadata == live["model"]._metadata


def test_buffers_are_reused_and_tied_tensors_are_stored_once(training):
    snapshot = Snapshot()
    first, second = (snapshot.take(training())["model"] for _ in range(2))
    assert first["0.weight"].data_ptr() == second["0.weight"].data_ptr() == second["2.weight"].data_ptr()
    assert second["0.weight"].is_pinned() == training()["model"]["0.weight"].is_cuda


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state.update(b=torch.full((3,), 7.0)),  # untied
        lambda state: state.update(a=torch.ones(5, dtype=torch.bfloat16)),
        lambda state: state.update(b=state["a"][1:], c=state["a"].view(3, 1).expand(3, 2), d=torch.empty(0)),
        lambda state: state.update(c=torch.eye(2).to_sparse()),
        lambda state: state.pop("a"),
    ],
)
def test_a_state_that_changes_its_form_is_still_copied_exactly(change):
    state, snapshot = dict.fromkeys("ab", torch.arange(3.0)), Snapshot()
    snapshot.take(state)
    change(state)
    assert first_difference(state, snapshot.take(state)) is None
