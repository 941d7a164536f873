"""Validation by the trainers themselves, while training waits."""

import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn

from nighttrain.cluster.jobs.failures import failure_of
from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.errors import CheckError, gpu_fault_behind
from nighttrain.ingest.block import Block
from nighttrain.progress import Ticker
from nighttrain.record import Failure
from nighttrain.train.checkpoints.manifest import Validation
from nighttrain.train.checkpoints.shards import whole
from nighttrain.train.job import Job
from nighttrain.train.validation.rows import validation_rows
from nighttrain.train.validation.scoring import empty_model, score
from nighttrain.train.validation.tally import Tally, judge
from nighttrain.train.workloads.base import Workload


class InlineValidation:
    def __init__(self, job: Job, workload: Workload, trainer: Trainer) -> None:
        self._job, self._workload, self._trainer = job, workload, trainer
        self._rows = validation_rows(job, workload, trainer.world_size)
        self._blocks = self._rows.share(trainer)

    def run(self, model: nn.Module) -> Validation:
        """Every rank calls this together. A failure is returned, so that training goes on, unless its GPU broke."""
        job, trainer = self._job, self._trainer
        validation, began = job.begin_validation(), time.perf_counter()
        for buffer in model.buffers():
            dist.broadcast(buffer, src=0)  # the checkpoint holds rank 0's running statistics
        if job.recipe.strategy == "fsdp2":
            model = self._gathered(model)
        modes = {module: module.training for module in model.modules()}  # the user may have frozen some
        outcome: Tally | Failure
        try:
            outcome = score(job, self._workload, model.eval(), self._in_time(began), trainer.device, trainer.gpu)
        except Exception as error:
            if gpu_fault_behind(error):
                raise
            outcome = failure_of(error)
        for module, was_training in modes.items():
            module.training = was_training
        outcomes = trainer.gather(outcome)
        try:
            judge(job, self._workload, validation, Tally.total(outcomes), self._rows.due)
        except Exception as error:
            validation.failure = failure_of(error)
        validation.seconds = time.perf_counter() - began
        return validation

    @torch.no_grad()
    def _gathered(self, sharded: nn.Module) -> nn.Module:
        """A sharded model's forward pass is a collective, and the ranks have unequal numbers of batches."""
        device = self._trainer.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            model = empty_model(self._workload, device)
        for target, weight in zip(model.state_dict().values(), sharded.state_dict().values(), strict=True):
            if isinstance(target, torch.Tensor):
                target.copy_(whole(weight))
        return model

    def _in_time(self, began: float) -> Iterator[Block]:
        tick, limit_s = Ticker(), self._job.validation.timeout_s
        for block in self._blocks():
            if time.perf_counter() - began > limit_s:
                raise CheckError(
                    f"inline validation timed out: it did not finish within {limit_s:g} s (validation.timeout_s)"
                )
            tick(None, "")
            yield block
