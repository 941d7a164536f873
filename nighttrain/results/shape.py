"""A record's free-form parts, as far as the history relies on them. One that does not fit is damaged."""

from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from nighttrain.errors import InputError
from nighttrain.record import RunRecord

Record = TypeVar("Record", bound=RunRecord)


class _Section(BaseModel, strict=True):
    """Of the settings."""

    cron: str | None = None
    timezone: str = ""
    weights: str | None = None
    checkpoint: str | None = None
    benchmarks: dict[str, str] = {}
    min_change: float = 0
    slow_factor: float = 0


class _Settings(BaseModel):
    data: _Section = _Section()
    ingest: _Section = _Section()
    sizing: _Section = _Section()
    train: _Section = _Section()
    checkpoint: _Section = _Section()
    validation: _Section = _Section()
    cluster: _Section = _Section()
    code: _Section = _Section()
    p2p: _Section = _Section()
    alerts: _Section = _Section()
    schedule: _Section = _Section()


class _Environment(BaseModel):
    packages: dict[str, Any] = {}
    git_commit: str | None = None
    scheduled_for: str | None = None


class _Cluster(BaseModel):
    groups: list[dict[str, Any]] = []


class _Details(BaseModel):
    recipe: dict[str, Any] = {}
    variants: dict[str, "_Details"] = {}


def well_formed(record: Record) -> Record:
    """A section of the settings that is null counts as absent."""
    record.settings = {name: section for name, section in record.settings.items() if section is not None}
    try:
        _Settings.model_validate(record.settings)
        _Cluster.model_validate(record.cluster)
        if moment := _Environment.model_validate(record.environment).scheduled_for:
            datetime.fromisoformat(moment)
        for stage in record.stages:
            _Details.model_validate(stage.details)
    except ValueError as error:
        where = ".".join(map(str, error.errors()[0]["loc"])) if isinstance(error, ValidationError) else "scheduled_for"
        raise InputError(f"the record of run {record.run_id} is damaged at {where}") from error
    return record
