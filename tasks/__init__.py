"""Prefect tasks, for our flows and for yours. They run inside `nighttrain.flows.open_run`."""

from nighttrain.tasks.context import Cluster, RunContext
from nighttrain.tasks.lifecycle import provision
from nighttrain.tasks.stages import stage_task

ingest = stage_task("ingest")
sizing = stage_task("sizing")
train = stage_task("train")
validate = stage_task("validate")
sendrecv = stage_task("sendrecv")
signal = stage_task("signal")
collectives = stage_task("collectives")
health = stage_task("health")

__all__ = [
    "Cluster",
    "RunContext",
    "collectives",
    "health",
    "ingest",
    "provision",
    "sendrecv",
    "signal",
    "sizing",
    "stage_task",
    "train",
    "validate",
]
