"""What the train and validate stages say about each training. `train/compare` has several; other runs have one."""

from dataclasses import dataclass
from typing import Any

from nighttrain.record import RunRecord, StageResult


@dataclass(frozen=True)
class Training:
    variant: str
    loop: dict[str, float] | None
    uploads: list[dict[str, Any]]
    checkpoints: list[dict[str, Any]]
    best: dict[str, Any] | None


def trainings(record: RunRecord) -> list[Training]:
    trained, validated = (_by_variant(stage_named(record, name)) for name in ("train", "validate"))
    found = []
    for variant in {**trained, **validated}:
        train, validate = trained.get(variant, {}), validated.get(variant, {})
        uploads, checkpoints = train.get("uploads", []), validate.get("checkpoints", [])
        if train.get("loop") or uploads or checkpoints:
            found.append(Training(variant, train.get("loop"), uploads, checkpoints, validate.get("best")))
    return found


def stage_named(record: RunRecord, name: str) -> StageResult:
    """An empty one, if the run has none."""
    return next((stage for stage in record.stages if stage.name == name), StageResult(name=name))


def _by_variant(stage: StageResult) -> dict[str, dict[str, Any]]:
    return dict(stage.details.get("variants", {"": stage.details}))
