"""Checks the free-form parts of a record that the history relies on. A record that fails is damaged."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, AliasPath, BaseModel, Field, StrictFloat, ValidationError

from nighttrain.errors import InputError
from nighttrain.record import RunRecord


def _at(path: str) -> Any:
    return Field(default=None, validation_alias=AliasPath(*path.split(".")))


class _Details(BaseModel):
    recipe: dict[str, Any] = {}
    variants: dict[str, "_Details"] = {}


class _Parts(BaseModel):
    cron: str | None = _at("settings.schedule.cron")
    timezone: str = _at("settings.schedule.timezone")
    weights: str | None = _at("settings.train.weights")
    checkpoint: str | None = _at("settings.validation.checkpoint")
    benchmarks: dict[str, str] = _at("settings.code.benchmarks")
    min_change: StrictFloat = _at("settings.alerts.min_change")
    slow_factor: StrictFloat = _at("settings.p2p.slow_factor")
    packages: dict[str, Any] = _at("environment.packages")
    git_commit: str | None = _at("environment.git_commit")
    scheduled_for: Annotated[str, AfterValidator(datetime.fromisoformat)] | None = _at("environment.scheduled_for")
    groups: list[dict[str, Any]] = _at("cluster.groups")
    details: list[_Details]


def check_record(record: RunRecord) -> RunRecord:
    try:
        _Parts.model_validate({**dict(record), "details": [stage.details for stage in record.stages]})
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"the record of run {record.run_id} is damaged at {where}") from error
    return record
