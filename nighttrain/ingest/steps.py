"""What a trainer does with each batch of the benchmark."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from nighttrain.cluster.trainers import Trainer
from nighttrain.ingest.batches import Batch
from nighttrain.train.checkpoints.manifest import Recipe
from nighttrain.train.learner import Learner

Step = Callable[[Batch], None]
Stepper = Callable[[], AbstractContextManager[Step]]
"""Entered once for each pass."""


def skipping() -> Stepper:
    return lambda: nullcontext(lambda batch: None)


def sleeping(rows_per_s: float) -> Stepper:
    """MLPerf Storage's emulated accelerator."""
    return lambda: nullcontext(lambda batch: time.sleep(len(batch.rows) / rows_per_s))


def training(recipe: Recipe, trainer: Trainer) -> Stepper:
    learner = Learner(recipe, trainer.device, total_steps=1)

    def step(batch: Batch) -> None:
        learner.step(batch.images, batch.labels)
        if trainer.device.type == "cuda":
            torch.cuda.synchronize()

    @contextmanager
    def one_pass() -> Iterator[Step]:
        with learner.parallel.join():  # ranks may get unequal numbers of batches
            yield step

    return one_pass
