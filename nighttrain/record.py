"""What a run measured: one result type for every stage, and the record that holds them."""

import statistics
import traceback
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field

from nighttrain.common.redaction import redact
from nighttrain.common.user_code import frame_text, own_frames
from nighttrain.common.verdict import Verdict
from nighttrain.errors import FailureKind, NighttrainError

SCHEMA_VERSION = 1
MOST_FRAMES = 6
CLUSTER_LOG_HEADING = "\n==== The cluster\n"
"""In a stage's log, this ends the job's own output. After an infrastructure failure, Ray's logs follow it."""
RAN_WITH = "ran_with"
"""A key of a stage's details: what it found on the devices, by name. What differs is among an alert's causes."""
GPU_UUIDS = "GPU UUIDs"
"""A key under RAN_WITH: which GPUs took part, separated by commas."""
FINDINGS = "findings"
"""A key of a stage's details: what is wrong with the cluster, in sentences. They count among any stage's causes."""
BY_CLASS = "by_class"
"""A key of a p2p stage's details, if it had too many links for a series of each: the slowest part of each matrix."""
P2P_CLOCK = "clock of nccl and cuda"
"""A key under RAN_WITH. Figures by another clock are other series, and the old ones have not vanished."""

Status = Literal["completed", "failed", "skipped", "cancelled", "crashed"]
Better = Literal["higher", "lower"]
Redacted = Annotated[str, AfterValidator(redact)]
Role = Literal["headline", "watched", "part", "detail", "derived"]
"""A headline or a watched metric raises alerts. A part of one, or else a detail, explains them. A derived one only
restates another."""


def default_role(name: str) -> Role:
    """For a metric of the user's that states none: a tail is too noisy for an alert."""
    return "detail" if any(word in name for word in ("_p50_", "_p99_", "_max_")) else "watched"


class Metric(BaseModel):
    name: str
    value: float
    unit: str
    better: Better
    labels: dict[str, str | int] = {}
    samples: list[float] = []
    role: Role = Field(default_factory=lambda fields: default_role(fields.get("name", "")))
    group: str = ""
    """Metrics of one group share an alert. Default: that of its stage, and of its label `transport`."""

    @classmethod
    def median(cls, name: str, samples: Sequence[float], unit: str, better: Better, **labels: str | int) -> Self:
        value = statistics.median(samples)
        return cls(name=name, value=value, unit=unit, better=better, labels=labels, samples=list(samples))


class Check(BaseModel):
    name: str
    passed: bool
    detail: Redacted


class Table(BaseModel):
    """Figures laid out for a reader. Programs read the metrics."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    is_link_matrix: bool = False


class Failure(BaseModel):
    kind: FailureKind
    message: Redacted
    traceback: Redacted = ""
    frames: list[Redacted] = []
    """The user's own frames, outermost first; or, after a stall, what each rank was doing."""
    log_end: list[Redacted] = []
    """Of a job of the user's: the last lines of what failed."""
    rank: int | None = None
    node: str | None = None
    gpu: str | None = None
    """The GPU that had a hardware fault."""

    def blaming_gpu(self, gpu: str) -> Self:
        message = f"hardware fault of {gpu} on {self.node or 'a node'}: {self.message}"
        return self.model_copy(update={"kind": "infrastructure", "gpu": gpu, "message": message})

    @classmethod
    def of(cls, error: BaseException, otherwise: FailureKind) -> Self:
        """Our own errors know their kind; any other is of the kind `otherwise`."""
        whole = "".join(traceback.format_exception(error))
        if not isinstance(error, NighttrainError):
            return cls(kind=otherwise, message=f"{type(error).__name__}: {error}", traceback=whole)
        theirs = own_frames(error.__cause__) if error.kind == "user code" and error.__cause__ else []
        return cls(
            kind=error.kind, message=str(error), traceback=whole, frames=[*map(frame_text, theirs[-MOST_FRAMES:])]
        )


class StageResult(BaseModel):
    name: str
    status: Status = "completed"
    started_at: datetime | None = None
    seconds: float = 0.0
    summary: Redacted = ""
    """The stage's headline, in one line."""
    metrics: list[Metric] = []
    checks: list[Check] = []
    notes: list[Redacted] = []
    tables: list[Table] = []
    details: dict[str, Any] = {}
    log: str = ""
    """Where the full log of its last try is."""
    failure: Failure | None = None

    def model_post_init(self, context: Any) -> None:
        # No stage can report a failed check, or a failure, and still be green.
        failed = [f"{check.name}: {check.detail}" for check in self.checks if not check.passed]
        if failed and self.failure is None:
            self.failure = Failure(kind="check", message="; ".join(failed))
        if self.failure and self.status == "completed":
            self.status = "failed"

    def metric(self, name: str, **labels: str | int) -> Metric:
        """The first metric of that name that has these labels."""
        for metric in self.metrics:
            if metric.name == name and labels.items() <= metric.labels.items():
                return metric
        raise KeyError(f"stage {self.name} has no metric {name} with labels {labels}")


class RunRecord(BaseModel):
    schema_version: int = SCHEMA_VERSION
    run_id: str
    name: str
    status: Status
    emulated: bool
    attempt: int = 1
    command: str = ""
    """What would start this run from a shell."""
    started_at: datetime
    seconds: float = 0.0
    settings: dict[str, Any] = {}
    environment: dict[str, Any] = {}
    cluster: dict[str, Any] = {}
    data: dict[str, Any] = {}
    stages: list[StageResult] = []
    failure: Failure | None = None
    """A failure outside the stages: of provisioning, or of the teardown."""
    warnings: list[str] = []
    links: dict[str, str] = {}
    """The run's pages in other tools, such as Prefect and MLflow, by the name to show."""
    verdict: Verdict | None = None
    """What changed since the runs before; None if the run ended before it was judged."""

    @property
    def regressed(self) -> bool:
        """Its stages passed, but a regression or a broken limit is open."""
        return self.status == "completed" and self.verdict is not None and self.verdict.has_regression

    @property
    def has_generated_data(self) -> bool:
        return "generated" in (self.data.get("path"), self.data.get("text", {}).get("path"))

    def stage(self, name: str) -> StageResult:
        return {stage.name: stage for stage in self.stages}[name]
