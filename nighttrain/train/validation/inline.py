"""Validation by the trainers themselves, while training waits."""

import time
from collections.abc import Iterator

import torch.distributed as dist
from torch import nn

from nighttrain.cluster.jobs.failures import failure_of
from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.errors import CheckError, gpu_fault_behind
from nighttrain.ingest.block import Block
from nighttrain.ingest.loaders.passes import open_tuned
from nighttrain.ingest.sources import Catalog
from nighttrain.progress import Ticker
from nighttrain.record import Failure
from nighttrain.train.checkpoints.manifest import Validation
from nighttrain.train.job import Job
from nighttrain.train.validation.rows import Tally, begin_validation, judge, tally_or_raise, validation_rows
from nighttrain.train.validation.scoring import score


class InlineValidation:
    def __init__(self, job: Job, catalog: Catalog, trainer: Trainer) -> None:
        self._job, self._trainer = job, trainer
        self._work, config = validation_rows(job, catalog, trainer.world_size)
        self._blocks = open_tuned(self._work, config, trainer)

    def run(self, model: nn.Module) -> Validation:
        """Every rank calls this together. A failure is returned, so that training goes on, unless its GPU broke."""
        validation, began = begin_validation(self._job), time.perf_counter()
        for buffer in model.buffers():
            dist.broadcast(buffer, src=0)  # the checkpoint holds rank 0's running statistics
        modes = {module: module.training for module in model.modules()}  # the user may have frozen some
        outcome: Tally | Failure
        try:
            outcome = score(self._job, model.eval(), self._in_time(began), self._trainer.device, self._trainer.gpu)
        except Exception as error:
            if gpu_fault_behind(error):
                raise
            outcome = failure_of(error)
        for module, was_training in modes.items():
            module.training = was_training
        outcomes = self._trainer.gather(outcome)
        try:
            judge(self._job, validation, Tally.total(map(tally_or_raise, outcomes)), self._work)
        except Exception as error:
            validation.failure = failure_of(error)
        validation.seconds = time.perf_counter() - began
        return validation

    def _in_time(self, began: float) -> Iterator[Block]:
        tick, limit_s = Ticker(), self._job.validation.timeout_s
        for block in self._blocks():
            if time.perf_counter() - began > limit_s:
                raise CheckError(
                    f"inline validation timed out: it did not finish within {limit_s:g} s (validation.timeout_s)"
                )
            tick(None, "")
            yield block
