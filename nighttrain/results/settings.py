"""The `alerts`, `ab`, `retention` and `notify` sections of the settings."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from nighttrain.common.redaction import keep_secret
from nighttrain.common.settings import WEEK_S, Settings
from nighttrain.errors import InputError
from nighttrain.results.series import Series


class Limit(Settings):
    metric: str
    """The name of the metric, such as `validation.accuracy`."""
    labels: dict[str, str | int] = {}
    """Restricts the limit to the series that have these labels, such as `{transport: nccl, bytes: 8}`."""
    min: float | None = None
    """The lowest acceptable value."""
    max: float | None = None
    """The highest acceptable value."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError(f"the limit on {self.metric} needs min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"the limit on {self.metric} has a min above its max")
        return self

    def covers(self, series: Series) -> bool:
        has_labels = all(str(series.labels.get(name)) == str(value) for name, value in self.labels.items())
        return series.metric == self.metric and has_labels

    def bound_broken_by(self, value: float) -> float | None:
        if self.min is not None and value < self.min:
            return self.min
        return self.max if self.max is not None and value > self.max else None


class AlertSettings(Settings):
    min_change: float = Field(default=0.015, ge=0, lt=1)
    """The smallest relative change that can raise an alert. 0.015 means 1.5%."""
    limits: list[Limit] = []
    """Fixed bounds on metrics, which need no history, such as `[{metric: ingest.rows_per_s, min: 900}]`."""
    ignore: list[str] = []
    """Patterns of series whose changes raise no alert, such as `signal.*` or `*transport=gloo*`."""

    def ignores(self, series: Series) -> bool:
        return series.matches(self.ignore)


class AbSettings(Settings):
    margin: float = Field(default=0.05, gt=0, lt=1)
    """A relative change up to this size counts as the same. 0.05 means 5%."""
    metrics: list[str] = []
    """Patterns of the series that decide a comparison, such as `ingest.rows_per_s`. The default is those that can raise
    an alert."""
    max_pairs: int = Field(default=20, ge=4, le=100)
    """The most pairs of runs that a comparison takes, after one pair that warms the cluster up."""
    budget_s: float = Field(default=3 * 3600, gt=0, le=WEEK_S)
    """The most seconds that all runs of a comparison may take together. The default ends one before a nightly that
    waits for it is skipped as late."""

    @field_validator("metrics", mode="before")
    @classmethod
    def _may_be_one(cls, patterns: Any) -> Any:
        return [patterns] if isinstance(patterns, str) else patterns


class RetentionSettings(Settings):
    keep_runs: int | None = Field(default=14, ge=1)
    """How many runs of each deployment keep their checkpoints, logs and report, or `null` for all. Records are never
    deleted."""


def _url_or_variable(secret: SecretStr) -> SecretStr:
    if not secret.get_secret_value().startswith(("http://", "https://", "$", "***")):  # the last is a record's mask
        raise ValueError("must be a URL, or $NAME for an environment variable that holds one")
    return secret


SecretUrl = Annotated[SecretStr, AfterValidator(_url_or_variable)]


class NotifySettings(Settings):
    webhook: SecretUrl | None = Field(default=None, repr=False)
    """A URL, or `$VARIABLE`, that gets a JSON POST about each failure, recovery and alert. A Slack webhook works."""
    blocks: list[Annotated[str, Field(pattern=r"^[\w-]+/[\w-]+$")]] = []
    """Prefect notification blocks that are sent the same notifications, such as `slack-webhook/ml-platform`."""
    ping: SecretUrl | None = Field(default=None, repr=False)
    """A URL, or `$VARIABLE`, that gets a GET whenever the whole nightly passes, so that a monitor notices silence."""

    def url(self, key: Literal["webhook", "ping"]) -> str | None:
        if (secret := getattr(self, key)) is None:
            return None
        given: str = secret.get_secret_value()
        url = os.environ.get(given.strip("${}"), "") if given.startswith("$") else given
        if not url.startswith(("http://", "https://")):
            raise InputError(
                f"notify.{key} is {given}, which holds no URL here. Set that variable, or remove notify.{key}."
            )
        keep_secret(url)
        return url
