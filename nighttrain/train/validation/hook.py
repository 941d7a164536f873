"""Watches over each validation from the head, so that one that raises, hangs or dies cannot take training with it.

Train's controller imports this module, which therefore imports no torch.
"""

import time
from typing import Any

import ray
import ray.exceptions
from ray.train import Checkpoint, ValidationConfig, ValidationTaskConfig
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nighttrain.cluster.jobs.failures import failure_of
from nighttrain.cluster.jobs.nodes import TOKEN_MEMORY, live_nodes, this_node
from nighttrain.common.settings import is_users
from nighttrain.errors import FailureKind
from nighttrain.progress import Progress
from nighttrain.record import Failure
from nighttrain.train.checkpoints.manifest import Validation
from nighttrain.train.checkpoints.retention import prune
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.job import Job

HEARTBEAT_S = 5


def validation_hook(job: Job) -> ValidationConfig:
    on_the_head = NodeAffinitySchedulingStrategy(this_node(), soft=False)
    return ValidationConfig(
        fn=_validate_reported,  # type: ignore[arg-type]
        task_config=ValidationTaskConfig(fn_kwargs={"job": job}),
        ray_remote_kwargs={"num_cpus": 0, "scheduling_strategy": on_the_head},
    )


def _validate_reported(reported: Checkpoint, job: Job) -> dict[str, float]:
    checkpoint = StoredCheckpoint.at(job.folder / reported.path.rpartition("/")[2])
    assert checkpoint is not None, "Train reports a checkpoint only after its manifest is written"
    validated = validate_and_record(job, checkpoint)
    conclude(job, validated)
    return validated.scores


def validate_and_record(job: Job, checkpoint: StoredCheckpoint) -> StoredCheckpoint:
    for earlier in job.store.checkpoints():
        hung = earlier.validation
        if hung and hung.failure and hung.timed_out and hung.job_id == job.context.job_id:
            # Waiting out every other one too would take all night.
            message = f"validation was skipped, because that of step {earlier.step} hung"
            failure = Failure(kind=hung.failure.kind, message=message)
            return checkpoint.record(job.begin_validation().model_copy(update={"failure": failure}))
    return checkpoint.record(validate(job, checkpoint))


def conclude(job: Job, checkpoint: StoredCheckpoint) -> None:
    """Makes a checkpoint's news known, and prunes those that its scores have outranked."""
    job.announce(checkpoint)
    if checkpoint.scores:
        for pruned in prune(job.store, job.checkpoint):
            job.announce(pruned, "pruned")


def validate(job: Job, checkpoint: StoredCheckpoint) -> Validation:
    """Never raises, and never outlasts `validation.timeout_s`."""
    settings, group = job.validation, job.context.layout.validation_group
    assert group is not None
    users = is_users(settings.fn)
    validation, began = job.begin_validation(), time.monotonic()
    there: Any = _validate_and_exit if users else _validate_there
    task = there.options(
        label_selector=group.selector,
        num_gpus=min(settings.fn_gpus, group.gpus_per_node or 0) if users else 0,
    ).remote(job, checkpoint, validation)

    while not ray.wait([task], timeout=min(HEARTBEAT_S, settings.timeout_s))[0]:
        if time.monotonic() - began > settings.timeout_s:
            ray.cancel(task, force=True)
            validation.failure, validation.timed_out = _timed_out(job), True
            break
        Progress().emit()
    else:
        try:
            validation = ray.get(task)
        except ray.exceptions.WorkerCrashedError:  # the death of its whole node is a NodeDiedError
            kind: FailureKind = "user code" if users else "infrastructure"
            validation.failure = Failure(kind=kind, message=f"the process that ran {settings.fn} died")
        except ray.exceptions.RayError as error:
            validation.failure = failure_of(error, "infrastructure")
    validation.seconds = time.monotonic() - began
    return validation


def _timed_out(job: Job) -> Failure:
    layout, settings = job.context.layout, job.validation
    assert layout.validation_group is not None
    limit = f"{settings.timeout_s:g} s (validation.timeout_s)"
    if not live_nodes(layout, layout.validation_group):
        return Failure(kind="infrastructure", message=f"group {layout.validation_group.name} had no node after {limit}")
    kind: FailureKind = "user code" if is_users(settings.fn) else "infrastructure"
    return Failure(kind=kind, message=f"{settings.fn} timed out: it did not finish within {limit}")


@ray.remote(num_cpus=0, memory=TOKEN_MEMORY, max_retries=0)
def _validate_there(job: Job, checkpoint: StoredCheckpoint, validation: Validation) -> Validation:
    from nighttrain.train.validation.ways import validate_here

    return validate_here(job, checkpoint, validation)


@ray.remote(num_cpus=0, memory=TOKEN_MEMORY, max_retries=0, max_calls=1)
def _validate_and_exit(job: Job, checkpoint: StoredCheckpoint, validation: Validation) -> Validation:
    """Only a worker's end frees all its CUDA memory. The built-in ways score in actors, which end by themselves."""
    from nighttrain.train.validation.ways import validate_here

    return validate_here(job, checkpoint, validation)
