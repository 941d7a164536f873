"""All settings of a run. Each library package keeps its own section."""

from datetime import UTC, datetime
from typing import Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from packaging.requirements import InvalidRequirement, Requirement
from pydantic import Field, field_validator

from nighttrain.cluster.settings import ClusterSettings
from nighttrain.ingest.settings import IngestSettings
from nighttrain.ingest.sources import DataSettings
from nighttrain.p2p.settings import P2PSettings
from nighttrain.settings import Settings
from nighttrain.storage import StorageSettings
from nighttrain.train.settings import CheckpointSettings, TrainSettings, ValidationSettings
from nighttrain.train.tracking.settings import TrackingSettings

WEEK_S = 7 * 24 * 3600


class DeadlineSettings(Settings):
    """A step's deadline covers all of its tries."""

    check_s: float = Field(default=900, gt=0, le=WEEK_S)
    """For the checks, which include listing the data."""
    provision_s: float = Field(default=900, gt=0, le=WEEK_S)
    """For the cluster to come up."""
    ingest_s: float = Field(default=1800, gt=0, le=WEEK_S)
    """For the ingest stage."""
    train_s: float = Field(default=7200, gt=0, le=WEEK_S)
    """For the train stage, with the validations made meanwhile."""
    validate_s: float = Field(default=1800, gt=0, le=WEEK_S)
    """For the validate stage."""
    sendrecv_s: float = Field(default=900, gt=0, le=WEEK_S)
    """For the sendrecv stage."""
    signal_s: float = Field(default=900, gt=0, le=WEEK_S)
    """For the signal stage."""
    stall_s: float = Field(default=600, ge=10, le=WEEK_S)
    """A try that reports no progress for this long is ended."""
    retries: int = Field(default=2, ge=0, le=100)
    """Further tries after an infrastructure failure. No other failure is retried."""

    def of(self, step: str) -> float:
        return float(getattr(self, f"{step}_s"))


class ScheduleSettings(Settings):
    cron: str | None = "0 4 * * *"
    """When `nighttrain serve` starts nightly/full; null for never."""
    timezone: str = "UTC"
    """The time zone of the cron expression, such as Europe/Paris."""

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str | None) -> str | None:
        try:
            if cron is not None and len(CronSim(cron, datetime.now(UTC)).parts) != 5:
                raise CronSimError("Wrong number of fields")
        except CronSimError as error:
            raise ValueError(
                f"{str(error).lower()}; write minute, hour, day, month, weekday, as in 0 4 * * *"
            ) from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_time_zone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError("must be an IANA time zone, such as UTC or Europe/Paris") from None


class CodeSettings(Settings):
    packages: list[str] = []
    """What your model and functions need on the nodes, as pip requirements, such as timm>=1."""

    @field_validator("packages")
    @classmethod
    def _are_requirements(cls, packages: list[str]) -> list[str]:
        for package in packages:
            try:
                Requirement(package)
            except InvalidRequirement:
                raise ValueError(f"{package!r} is not a pip requirement, such as timm>=1") from None
        return packages


class RunSettings(Settings):
    cluster: ClusterSettings = ClusterSettings()
    storage: StorageSettings = Field(default_factory=StorageSettings)
    data: DataSettings = DataSettings()
    ingest: IngestSettings = IngestSettings()
    train: TrainSettings = TrainSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    validation: ValidationSettings = ValidationSettings()
    p2p: P2PSettings = P2PSettings()
    code: CodeSettings = CodeSettings()
    tracking: TrackingSettings = TrackingSettings()
    deadlines: DeadlineSettings = DeadlineSettings()
    schedule: ScheduleSettings = ScheduleSettings()

    def with_data(self, data: DataSettings) -> Self:
        endpoint = data.endpoint or self.storage.endpoint
        return self.model_copy(update={"data": data.model_copy(update={"endpoint": endpoint})})


SECTIONS: dict[str, type[Settings]] = {name: field.annotation for name, field in RunSettings.model_fields.items()}  # type: ignore[misc]
