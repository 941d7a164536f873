"""A history that the first release wrote must go on without a new baseline, so its series keep their keys."""

from pathlib import Path

import pytest

from nighttrain.configs.model import RunSettings
from nighttrain.record import RunRecord
from nighttrain.results.series import conditions_id, key_of, series_id, short_digest

(RELEASED,) = (Path(__file__).parents[1] / "formats/v1/runs").glob("*/attempts/1/record.json")
STAGES = ("ingest", "sizing", "train", "validate", "sendrecv", "signal", "where")


def released():
    return RunRecord.model_validate_json(RELEASED.read_bytes())


def on_a_laptop(record):
    record.cluster["provider"] = "local"
    record.data["path"] = "generated"
    record.settings["ingest"]["step"] = "model"


def on_real_gpus(record):
    record.emulated = False
    record.cluster["provider"] = "aws"
    record.settings["train"] |= {"model": "resnet50", "weights": "hf://timm/resnet50.a1_in1k", "image_size": 224}
    record.settings["data"] |= {"label_column": "species", "holdout": 0.2}


GOLDEN = [
    (lambda record: None, "7bde5d10 968e2ee3 823f2f32 0b833783 ac5a62be f4ecc9cc c16c78c9"),
    (on_a_laptop, "846bbacb f2b321ec cff3088b 582f328b ca449a88 1a15def3 bb590dc1"),
    (on_real_gpus, "ecf12f53 52fee0f5 f31c873d b0a6b0c7 d823579b 1fc28710 9b05796f"),
]


@pytest.mark.parametrize(("change", "ids"), GOLDEN)
def test_conditions_keep_their_released_ids(change, ids):
    record = released()
    change(record)
    assert [conditions_id(record, stage) for stage in STAGES] == ids.split()

    # Today's records also hold the settings that were added since, at their defaults.
    for section, defaults in RunSettings().shown().items():
        if isinstance(defaults, dict):
            record.settings[section] = defaults | record.settings.get(section, {})
    assert [conditions_id(record, stage) for stage in STAGES] == ids.split()


def test_an_export_names_the_usual_training_as_released_and_tells_others_from_it():
    record, ids = released(), []
    for size, augmentation in [(224, "imagenet"), (224, "light"), (32, "light")]:
        record.stage("train").details["recipe"] |= {"image_size": size, "augmentation": augmentation}
        ids.append(series_id(record, "validate"))
    assert (ids[0], len(set(ids))) == (conditions_id(record, "validate"), 3)


def test_metrics_keep_their_released_keys():
    keys = {stage.name: [key_of(metric) for metric in stage.metrics] for stage in released().stages}
    assert keys["train"][0] == "train.rows_per_s{mode=async,validation=map_batches}"
    assert {stage: short_digest(" ".join(its)) for stage, its in keys.items()} == {
        "ingest": "dc5cba4b",
        "train": "5a6ade96",
        "validate": "47a16c65",
        "sendrecv": "febf6b67",
        "signal": "dea97d57",
        "where": "0db52f40",
    }


@pytest.mark.parametrize(("held_out", "restarted"), [(False, []), (True, ["train", "validate"])])
def test_only_what_depends_on_the_rows_held_out_starts_anew(held_out, restarted):
    record = released()
    record.data["held_out"] = held_out
    assert [stage for stage in STAGES if series_id(record, stage) != series_id(released(), stage)] == restarted


def test_a_users_workload_on_other_data_starts_a_series():
    def on(path):
        record = released()
        record.data, record.settings["data"]["path"], record.settings["train"]["workload"] = {}, path, "mine:Workload"
        return series_id(record, "train")

    assert on("/a") == on("/a") != on("/b")
