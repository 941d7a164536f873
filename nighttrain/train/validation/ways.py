"""The ways to validate a stored checkpoint. Each runs in a task on the validation group."""

import math
import numbers
import pickle
import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import ray.data
import torch
from ray.exceptions import RayError
from ray.train import Checkpoint

from nighttrain.cluster.jobs.failures import failure_here, failure_of
from nighttrain.cluster.jobs.nodes import nodes_by_group, this_node, this_node_name
from nighttrain.cluster.jobs.train_storage import filesystem_for_train
from nighttrain.cluster.jobs.trainers import Trainer, run_trainers
from nighttrain.common.user_code import blaming, load_function
from nighttrain.errors import InfrastructureError, UserCodeError
from nighttrain.ingest.ledger import Ledger
from nighttrain.ingest.loaders.ray_data import place_data_tasks
from nighttrain.train.checkpoints.manifest import Validation
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.job import Job
from nighttrain.train.validation.rows import ValidationRows, batches_of, validation_rows
from nighttrain.train.validation.scoring import Scorer, device_of, gpu_of, load_model, score
from nighttrain.train.validation.tally import Tally, judge, judge_unreadable
from nighttrain.train.workloads.base import Workload


def validate_here(job: Job, checkpoint: StoredCheckpoint, validation: Validation) -> Validation:
    gpu, layout = None, job.context.layout
    try:
        workload = job.workload()
        rows = validation_rows(job, workload, layout.validators)
        place_data_tasks(layout.validation_selector)
        if job.validation.fn in _BUILT_IN:
            tally = _BUILT_IN[job.validation.fn](job, checkpoint, rows)
            tally.ledger.nodes.add(this_node())
            judge(job, workload, validation, tally, rows.due)
        else:
            gpu = gpu_of(device_of(job))
            validation.gpus = [(this_node_name(), gpu)] if gpu else []
            _by_user(job, workload, checkpoint, rows, validation)
    except Exception as error:
        validation.failure = failure_here(error, gpu)
    return validation


def _by_map_batches(job: Job, checkpoint: StoredCheckpoint, rows: ValidationRows) -> Tally:
    layout = job.context.layout
    assert layout.validation_group is not None
    outcomes = rows.dataset().map_batches(
        Scorer,
        fn_constructor_args=(job, checkpoint),
        batch_size=1,  # one block
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=layout.validators),
        num_cpus=0,  # the CPUs are for decoding
        num_gpus=1 if layout.validation_group.gpus_per_node else 0,
    )
    return Tally.total(pickle.loads(row["outcome"]) for row in outcomes.iter_rows())


def _by_trainer(job: Job, checkpoint: StoredCheckpoint, rows: ValidationRows) -> Tally:
    layout = job.context.layout
    assert layout.validation_group is not None
    return run_trainers(
        partial(_score_share, job, checkpoint, rows),
        group=layout.validation_group,
        count=layout.validators,
        emulated=layout.emulated,
        folder=job.context.job_folder / f"ray-validation-{uuid.uuid4().hex[:8]}",
    )


def _score_share(job: Job, checkpoint: StoredCheckpoint, rows: ValidationRows, trainer: Trainer) -> Tally:
    blocks, workload = rows.share(trainer), job.workload()
    model = load_model(workload, checkpoint, trainer.device)
    return Tally.total(trainer.gather(score(job, workload, model, blocks(), trainer.device, trainer.gpu)))


_BUILT_IN = {"map_batches": _by_map_batches, "trainer": _by_trainer}


def _by_user(
    job: Job, workload: Workload, checkpoint: StoredCheckpoint, rows: ValidationRows, validation: Validation
) -> None:
    name, device, ledger = job.validation.fn, device_of(job), Ledger(nodes={this_node()})

    def validation_batches() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        try:
            for inputs, targets, _ in batches_of(
                workload, ledger.watch(rows.blocks()), device, job.validation.batch_size
            ):
                yield inputs.clone(memory_format=torch.contiguous_format), targets
        except RayError as error:  # ours, although it passes through their function
            raise InfrastructureError(f"loading the validation rows: {failure_of(error).message}") from error

    checkpoint.verify()
    try:
        with blaming(name):
            returned = load_function(name)(
                Checkpoint(checkpoint.folder.path, filesystem_for_train(checkpoint.folder)),
                step=checkpoint.step,
                epoch=checkpoint.manifest.epoch,
                classes=job.recipe.classes,
                device=device,
                load_model=partial(load_model, workload, checkpoint, device),
                batches=validation_batches,
            )
    finally:
        validation.nodes = nodes_by_group(job.context.layout, ledger.nodes)
    judge_unreadable(job, validation, ledger, rows.due)
    validation.metrics = _as_metrics(returned, name)


def _as_metrics(returned: Any, name: str) -> dict[str, float]:
    if not isinstance(returned, Mapping) or not returned:
        raise UserCodeError(f"{name} left no metric: it must return a dict of numbers, and returned {returned!r:.100}")
    metrics = {}
    for key, value in returned.items():
        number = value.item() if getattr(value, "ndim", None) == 0 else value
        if not isinstance(number, numbers.Real) or not math.isfinite(number):
            raise UserCodeError(f"{name} returned {value!r:.100} for {key}, which is not a finite number")
        if key == "duration_s":  # the second value of one series would hide a broken limit
            raise UserCodeError(f"{name} returned duration_s, which nighttrain measures itself. Give it another name.")
        metrics[str(key)] = float(number)
    return metrics
