"""What a comparison found, as it is stored and as `--json` prints it."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from nighttrain.common.verdict import Difference
from nighttrain.record import SCHEMA_VERSION, Better, Failure, Redacted

Outcome = Literal["same", "faster", "slower", "unsure"]
"""For a metric that is no speed, such as a loss, slower means worse."""


class MetricChange(BaseModel):
    stage: str
    name: str
    series: str
    """The name with its labels."""
    unit: str
    better: Better
    a: list[float]
    """One reading from each pair."""
    b: list[float]
    change: float | None = None
    """Of B, relative to A: -0.5 is half as much."""
    interval: tuple[float, float] | None = None
    verdict: Outcome = "unsure"
    decides: bool
    """It counts for the comparison's verdict. The others only explain it."""


class SideFacts(BaseModel):
    ref: str | None = None
    """None for the working tree."""
    commit: str | None = None
    overrides: dict[str, Any] = {}
    requirements: list[Redacted] = []
    machine: dict[str, Any] = {}
    """What a trainer's node said of itself and its packages, when asked in this side's environment."""

    def __str__(self) -> str:
        code = self.ref or "the working tree"
        if self.commit and not code.startswith(self.commit[:7]):
            code += f" ({self.commit})"
        return ", ".join([code, *(f"{key}={value}" for key, value in self.overrides.items()), *self.requirements])


class AbResult(BaseModel):
    schema_version: int = SCHEMA_VERSION
    verdict: Outcome | Literal["failed"] = "unsure"
    """`failed` means that B failed where A passed."""
    pairs: int = 0
    """Those that count, which the warm-up does not."""
    metrics: list[MetricChange] = []
    reason: str = ""
    """Why it failed, or stopped before it could tell."""
    failure: Failure | None = None
    was_cancelled: bool = False
    id: str
    name: str
    started_at: datetime
    seconds: float = 0.0
    margin: float
    emulated: bool
    a: SideFacts
    b: SideFacts
    order: list[str] = []
    """The trials as they ran, such as a0 and b0, which are the warm-up."""
    same_cluster: bool
    differences: list[Difference] = []
    notes: list[Redacted] = []
    folder: str
    """Holds this result, its report, and the record and logs of each trial."""
    report: str = Field(default="", exclude=True)
    """An address that opens the report. It may be presigned, and so is not stored."""

    def stop(self, reason: str, failure: Failure | None = None) -> None:
        """No trouble leaves a comparison green. What is known against B still holds."""
        if self.verdict == "failed":
            self.notes.append(f"{reason}: {failure.message}" if failure else f"{reason}.")
            return
        self.reason, self.failure = reason, failure
        if self.verdict != "slower":
            self.verdict = "unsure"

    @property
    def deciding(self) -> list[MetricChange]:
        return [metric for metric in self.metrics if metric.decides]
