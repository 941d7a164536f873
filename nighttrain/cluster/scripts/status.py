"""What the observer says of one process."""

from pydantic import BaseModel


class Timings(BaseModel):
    """All but the last two are for one step after the warm-up."""

    period_s: float
    fetching_s: float
    saving_s: float
    synchronising_s: float
    checkpoints: int
    checkpoint_blocked_s: float

    @property
    def computing_s(self) -> float:
        return self.period_s - self.fetching_s - self.saving_s

    @property
    def own_s(self) -> float:
        """Ranks keep one pace, so the slowest is the one that waits least for the others."""
        return self.period_s - self.synchronising_s


class ProcessError(BaseModel):
    at: float
    message: str
    types: list[str]
    """The exception's class, and its bases."""
    traceback: str
    failed_ranks: list[int]
    """Those that Ray Train named to the driver."""
    gpu: str | None = None
    """The one that the process was using."""


class ProcessStatus(BaseModel):
    node: str
    pid: int
    rank: int | None
    is_launched: bool
    """It is a command or a command's child, and no Ray worker."""
    trainer: str | None = None
    """The Ray Train run of which it is a worker."""
    steps: int
    first_step_at: float | None = None
    timings: Timings | None
    values: dict[str, float | str]
    """The last of each that it gave to `ray.train.report`."""
    lines: list[str]
    """What it has printed since its last status, and may be JSON."""
    notes: list[str]
    detached: list[tuple[str, str]]
    """The namespace and name of each detached actor that it created."""
    missing_hooks: dict[str, str]
    error: ProcessError | None = None
    has_ended: bool = False

    @property
    def name(self) -> str:
        return f"process {self.pid}" if self.rank is None else f"rank {self.rank}"

    @property
    def is_rank(self) -> bool:
        return self.trainer is not None or self.steps > 0
