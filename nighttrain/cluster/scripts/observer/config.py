"""What the stage tells the observer."""

from __future__ import annotations

import signal
from typing import NamedTuple

VARIABLE = "NIGHTTRAIN_OBSERVER"
NODE_VARIABLE = "NIGHTTRAIN_LAUNCHER_NODE"
"""The id of the node, in the processes that a launcher of ours started. Ray's workers lack it."""
MARKER = "NIGHTTRAIN_JOB_PROCESS"
"""Every process that the job starts inherits it, and can be found by it."""
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""What `ray.init()` passes on to the driver's workers. The Jobs API sets it."""
COLLECTOR = "statuses"
"""The name of the file to which processes append their statuses, and of the actor that does so for Ray's workers."""
STACK_SIGNAL = signal.SIGURG
"""Asks a process for its stacks. One that has no handler for it ignores it."""

# What each hook is for. The stage leaves out the figures whose hooks are missing.
STEPS, DATA, SAVES = "steps", "the wait for data", "time blocked by checkpoints"
STRAGGLERS, RANKS, REPORTS = "the slowest rank", "the start and end of each rank", "what ray.train.report was given"
PLACING, LEAKS, LOOPBACK = "the ranks' placement by role", "detached actors", "the rendezvous on loopback"


class Config(NamedTuple):
    job_id: str
    """Unique on the cluster."""
    folder: str
    """The same path on every node. In it, each node has a folder named after its id."""
    role: str
    selector: dict[str, str]
    """The labels of the role's nodes."""
    data_selector: dict[str, str]
    accelerator: str | None
    gpus: int
    """The most that the role's nodes have in all."""
    emulated: bool
    is_rehearsal: bool
    checkpoints: str
