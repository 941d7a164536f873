"""A record's free-form parts, as far as the history relies on them. One that does not fit is damaged."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ValidationError

from nighttrain.errors import InputError
from nighttrain.record import RunRecord

SECTIONS_READ = (
    "data",
    "ingest",
    "sizing",
    "train",
    "checkpoint",
    "validation",
    "cluster",
    "code",
    "p2p",
    "alerts",
    "schedule",
)


class _Section(BaseModel, strict=True):
    """Of the settings."""

    cron: str | None = None
    timezone: str = ""
    weights: str | None = None
    checkpoint: str | None = None
    benchmarks: dict[str, str] = {}
    min_change: float = 0
    slow_factor: float = 0


class _Environment(BaseModel):
    packages: dict[str, Any] = {}
    git_commit: str | None = None
    scheduled_for: Annotated[str, AfterValidator(datetime.fromisoformat)] | None = None


class _Cluster(BaseModel):
    groups: list[dict[str, Any]] = []


class _Details(BaseModel):
    recipe: dict[str, Any] = {}
    variants: dict[str, "_Details"] = {}


class _Shape(BaseModel):
    settings: dict[str, _Section]
    environment: _Environment
    cluster: _Cluster
    details: list[_Details]


def well_formed(record: RunRecord) -> RunRecord:
    """A section of the settings that is null counts as absent."""
    record.settings = {name: section for name, section in record.settings.items() if section is not None}
    sections = {name: section for name, section in record.settings.items() if name in SECTIONS_READ}
    try:
        _Shape.model_validate({**dict(record), "settings": sections, "details": [one.details for one in record.stages]})
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"the record of run {record.run_id} is damaged at {where}") from error
    return record
