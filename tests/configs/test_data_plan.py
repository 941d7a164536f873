from pathlib import Path

import pytest

from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan
from nighttrain.errors import InputError
from nighttrain.stages.validate import refuse_seen_rows
from nighttrain.storage import Location
from tests.support.data import write_folders


def plan(root, name="train/async", **data):
    overrides = {f"data.{key}": value for key, value in (data | {"path": str(root)}).items()}
    return make_plan(Request(name, Path.cwd(), overrides=overrides))


def test_val_and_test_alone_are_not_trained_on_unless_that_is_stated(tmp_path):
    write_folders(Location(uri=str(tmp_path)), val=12, test=6)
    with pytest.raises(InputError, match="no train split, only val and test"):
        plan(tmp_path)
    assert plan(tmp_path, train="val", val={"path": "test"}).catalog.describe()["rows"] == {"train": 12, "val": 6}


def test_validation_on_the_training_rows_is_refused_but_ingest_is_not(tmp_path):
    write_folders(Location(uri=str(tmp_path)), train=12)
    (tmp_path / "val").symlink_to("train")
    with pytest.raises(InputError, match="12 of the 12 images of the val split are in the train split too"):
        plan(tmp_path)
    assert len(plan(tmp_path, "ingest/fixed").catalog.splits["train"]) == 12


def test_a_checkpoint_is_not_scored_on_a_hold_out_that_it_was_trained_on(tmp_path):
    write_folders(Location(uri=str(tmp_path)), train=60)
    training = plan(tmp_path)
    today = training.settings.data.model_dump(mode="json")

    def scoring(trained_on):
        refuse_seen_rows(trained_on, training.settings.data, training.catalog.held_out)

    scoring(today)
    first_release = {"path": today["path"], "holdout": 0.1, "seed": 0}
    for data in today | {"seed": 1}, first_release:
        with pytest.raises(InputError, match="another hold-out"):
            scoring(data)
