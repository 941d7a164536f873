"""What a task hands to a stage."""

import time
from typing import Any

from pydantic import BaseModel, Field

from nighttrain.cluster.model import Layout
from nighttrain.storage import Location

SPEC_VERSION = 1


class StageContext(BaseModel):
    """The first argument of every stage function."""

    run_folder: Location
    """Shared by all attempts of the run."""
    attempt: int
    job_id: str
    layout: Layout
    code_digests: dict[str, str] = {}
    """For each of the user's functions, as `module:function`, a digest of the code that it runs."""
    ends_at: float = 0
    """The stage's deadline, in seconds since the epoch."""
    began_at: float = Field(default_factory=time.time)
    """When the stage's first try began."""
    is_retry: bool = False

    @property
    def data_folder(self) -> Location:
        """The index of the run's data, as its check found it."""
        return self.attempt_folder / "data"

    @property
    def attempt_folder(self) -> Location:
        return self.run_folder / "attempts" / str(self.attempt)

    @property
    def job_folder(self) -> Location:
        return self.attempt_folder / "jobs" / self.job_id


class JobSpec(BaseModel):
    version: int = SPEC_VERSION
    stage: str
    function: str
    """`module:function`, called as `function(context, **arguments)`; its annotations parse the arguments."""
    context: StageContext
    arguments: dict[str, Any]
    timeout_s: float
    """The job ends itself soon after this, even if nobody is left to stop it."""


class NodeChecks(BaseModel):
    """What is tried before the first stage. Nodes are given by their groups' selectors."""

    stored: Location
    data: Location | None
    nodes: list[dict[str, str]]
    gpu_nodes: list[dict[str, str]]
