from dataclasses import replace
from typing import Any

from nighttrain.record import StageResult
from nighttrain.stages.stage import Stage, StageSettings
from nighttrain.storage import Location


def _arguments(settings: StageSettings, trained: StageResult) -> dict[str, Any]:
    return {
        "settings": settings.validation,
        "data": settings.data,
        "train": settings.train,
        "checkpoint": settings.checkpoint,
        "trained_by": trained.details["job_id"],
    }


def _arguments_for_stored_checkpoint(settings: StageSettings) -> dict[str, Any]:
    uri = str(settings.validation.checkpoint).removesuffix("/manifest.json").removesuffix("/state.pt")
    return {
        "settings": settings.validation,
        "data": settings.data,
        "folder": Location(uri=uri, endpoint=settings.storage.endpoint),
        "model": settings.train.model,
        "checkpoint": settings.checkpoint,
    }


VALIDATE = Stage(
    name="validate",
    description="Collects the validations made during training.",
    function="nighttrain.train.validation.stage:validate",
    arguments=_arguments,
    needs=("train",),
    user_code=lambda settings: {"train.model": settings.train.model, "validation.fn": settings.validation.fn},
    is_repeatable=False,
)
EACH_WAY = replace(
    VALIDATE, description="Collects the validations of each training.", function="nighttrain.train.compare:validate"
)
STORED_CHECKPOINT = replace(
    VALIDATE,
    description="Scores one stored checkpoint.",
    function="nighttrain.train.validation.stage:validate_one",
    arguments=_arguments_for_stored_checkpoint,
    needs=(),
)
