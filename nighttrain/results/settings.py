"""The `alerts` and `retention` sections of the settings."""

from typing import Self

from pydantic import Field, model_validator

from nighttrain.common.settings import Settings


class Limit(Settings):
    metric: str
    labels: dict[str, str | int] = {}
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError(f"the limit on {self.metric} needs min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"the limit on {self.metric} has a min above its max")
        return self


class AlertSettings(Settings):
    min_change: float = Field(default=0.015, ge=0, lt=1)
    """The smallest relative change that is worth an alert."""
    limits: list[Limit] = []
    """Bounds that hold whatever the history, such as [{metric: ingest.rows_per_s, min: 900}]. Each may have labels."""
    ignore: list[str] = []
    """Series whose changes raise no alert, as patterns such as signal.* or *transport=gloo*."""


class RetentionSettings(Settings):
    keep_runs: int | None = Field(default=14, ge=1)
    """Runs of each deployment that keep their checkpoints, logs and report; null for all. Records always stay."""
