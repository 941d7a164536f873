from typing import Any

from nighttrain.stages.stage import Stage, StageSettings


def _arguments(settings: StageSettings) -> dict[str, Any]:
    train = settings.train if settings.ingest.step == "model" else None
    return {"settings": settings.ingest, "data": settings.data, "train": train}


INGEST = Stage(
    name="ingest",
    description="How fast rows reach the trainers, and what holds them back.",
    function="nighttrain.train.ingest_stage:ingest",
    arguments=_arguments,
    user_code=lambda settings: {"train.model": settings.train.model} if settings.ingest.step == "model" else {},
)
