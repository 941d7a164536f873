"""What `check` knows about training without a cluster."""

import pytest
import torch

from nighttrain.errors import InputError
from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import CheckpointStore
from nighttrain.train.models import small_model
from tests.support.data import RECIPE
from tests.train.checkpoints.test_store import save


def test_training_alone_is_still_held_to_its_validations(plan):
    assert plan({}, "nightly", only=["train"]).stages == ["train", "validate"]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"checkpoint.best_by": "mae", "validation.fn": "mine:score"}, "best_is to lowest or highest"),
        ({"checkpoint.best_by": "top1_err", "checkpoint.best_is": "lowest"}, "gives only accuracy and loss"),
        ({"checkpoint.best_is": "lowest"}, "the worst accuracy"),
        ({"checkpoint.best_by": "loss", "checkpoint.best_is": "highest"}, "the worst loss"),
    ],
)
def test_a_ranking_that_would_delete_the_best_is_refused(plan, overrides, cause):
    with pytest.raises(InputError, match=cause):
        plan(overrides)


def test_weights_are_matched_against_their_model(plan, tmp_path):
    (tmp_path / "mine.py").write_text("from nighttrain.train.models import small_model as build")
    settings, state = {"train.model": "mine:build", "train.weights": "start.pt"}, small_model(1000).state_dict()
    torch.save(state, tmp_path / "start.pt")
    assert plan(settings).settings.train.weights == str(tmp_path / "start.pt")
    torch.save(state | {"1.0.weight": torch.ones(1)}, tmp_path / "start.pt")
    with pytest.raises(InputError, match=r"^train\.weights: .*1\.0\.weight is \[32, 16, 3, 3\] in the model"):
        plan(settings)


@pytest.mark.parametrize("model", ["mine:build", "fasterrcnn_resnet50_fpn"])
def test_a_manifest_does_not_decide_what_is_imported(plan, tmp_path, model):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')\nbuild = print")
    recipe = RECIPE.model_copy(update={"model": model})
    settings = {"validation.checkpoint": save(CheckpointStore(Location(uri=str(tmp_path)), recipe), 1, recipe).uri}
    with pytest.raises(
        InputError, match=f"^validation.checkpoint: .* '{model}', (but train.model is|but must be) small"
    ):
        plan(settings, "validate/checkpoint")
    assert not (tmp_path / "imported").exists()
    if model == "mine:build":
        plan(settings | {"train.model": model}, "validate/checkpoint")
        assert (tmp_path / "imported").exists()
