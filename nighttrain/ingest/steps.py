"""What the trainers do with the batches of a benchmark, and one timed pass of all of them."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

import torch.distributed as dist

from nighttrain.cluster.jobs.trainers import Trainer, run_trainers
from nighttrain.cluster.spec import StageContext
from nighttrain.ingest.batches import Batch
from nighttrain.ingest.loaders.passes import Loader
from nighttrain.ingest.trace import Trace, trace_pass
from nighttrain.progress import Progress

T = TypeVar("T")


@dataclass(frozen=True)
class Step:
    take: Callable[[Batch], None] = lambda batch: None
    around_pass: Callable[[], AbstractContextManager[object]] = nullcontext


def sleeping(rows_per_s: float) -> Step:
    """MLPerf Storage's emulated accelerator."""
    return Step(lambda batch: time.sleep(len(batch.rows) / rows_per_s))


def on_trainers(context: StageContext, function: Callable[[Trainer], T]) -> T:
    layout, folder = context.layout, context.job_folder / "ray"
    Progress(text=f"starting {layout.trainers} trainers").emit()
    return run_trainers(
        function, group=layout.train_group, count=layout.trainers, emulated=layout.emulated, folder=folder
    )


def timed_pass(
    blocks: Loader, step: Step, trainer: Trainer, batch_size: int, report: Callable[[int], None]
) -> list[Trace]:
    """Every rank calls this together, and gets all ranks' traces. Rank 0 reports about how many rows are done."""
    done = 0

    def take_and_report(batch: Batch) -> None:
        nonlocal done
        step.take(batch)
        done += len(batch.rows) * trainer.world_size
        if trainer.rank == 0:
            report(done)

    dist.barrier()
    with step.around_pass():
        trace = trace_pass(blocks(), trainer.device, batch_size, take_and_report)
    return trainer.gather(trace)
