from dataclasses import replace
from typing import Any

from nighttrain.stages.stage import Stage, StageSettings


def _arguments(settings: StageSettings) -> dict[str, Any]:
    return {
        "settings": settings.train,
        "data": settings.data,
        "checkpoint": settings.checkpoint,
        "validation": settings.validation,
    }


def _user_code(settings: StageSettings) -> dict[str, str | None]:
    return {
        "train.model": settings.train.model,
        "checkpoint.fn": settings.checkpoint.fn,
        "validation.fn": settings.validation.fn,
    }


TRAIN = Stage(
    name="train",
    description="Trains, while checkpoints are uploaded and validated.",
    function="nighttrain.train.stage:train",
    arguments=_arguments,
    user_code=_user_code,
    ignored_on_rerun=("validation",),  # a fix to the validation function is no reason to train again
    is_repeatable=False,  # a second training would resume from the first one's last checkpoint
)
EACH_WAY = replace(
    TRAIN,
    description="Trains once for each way to save and validate checkpoints.",
    function="nighttrain.train.compare:train",
)
