"""Images, decoded by Ray Data on the data nodes."""

import math
from collections.abc import Iterator

import numpy as np

from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.errors import CheckError, InputError
from nighttrain.ingest.batches import batches
from nighttrain.ingest.block import Skipped, rows_of
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.passes import open_tuned
from nighttrain.ingest.sources import Catalog
from nighttrain.ingest.work import ReadPlan, Schedule
from nighttrain.train.feeds.feed import Rows
from nighttrain.train.feeds.row_audit import RowAudit
from nighttrain.train.feeds.users_transform import UsersTransform
from nighttrain.train.job import Job

ROWS_PER_DATASET = 1_000_000  # short epochs share a dataset, so that the pipeline does not drain between them


class ImageFeed:
    def __init__(self, job: Job, trainer: Trainer, unreadable_before: list[int]) -> None:
        recipe, layout, catalog = job.recipe, job.context.layout, Catalog.load(job.context.data_folder)
        index = catalog.splits["train"]
        self._trainer = trainer
        self._schedule = Schedule(index, recipe.trainers, recipe.batch_size * recipe.accumulation_steps, recipe.seed)
        self.steps_per_epoch = self._schedule.steps_per_epoch

        names = map(catalog.source.name, index.take(np.array(unreadable_before, np.int64)).to_pylist())
        named = zip(unreadable_before, names, strict=True)
        skipped = [Skipped(row, 0, 0, name, "found before the resume") for row, name in named]
        self.audit = RowAudit(len(index), job.data.max_unreadable, trainer, skipped)

        transform = Transform(recipe.image_size, recipe.augmentation, job.data.max_pixels)
        if recipe.transform:
            transform = UsersTransform(recipe.image_size, max_pixels=job.data.max_pixels, function=recipe.transform)
        self._config = LoaderConfig(catalog.source, transform, recipe.seed, layout.data_selector, layout.loading_cpus)

    def steps(self, done: int, until: int) -> Iterator[Rows]:
        trainer, ledger, step = self._trainer, self.audit.ledger, done
        is_resharded = trainer.world_size != self._schedule.trainers
        span = self.steps_per_epoch * math.ceil(ROWS_PER_DATASET / len(self._schedule.index))
        while step < until:
            last = min(until, (step // span + 1) * span)
            work = self._schedule.work(step, last)
            work = _dealt_anew(work, trainer.world_size) if is_resharded else work
            self.audit.expect(rows_of(work.rows))
            sizes = iter(np.unique(work.rows["step"], return_counts=True)[1].tolist())
            blocks = open_tuned(work, self._config, trainer, in_order=True)()
            for batch in batches(ledger.watch(blocks), trainer.device):
                step += 1
                if (batch.rows["step"] != step).any():
                    raise CheckError(f"Ray Data delivered step {batch.rows['step'][0]}'s rows at step {step}")
                ledger.used.append(batch.rows)
                weight = len(batch.rows) * trainer.world_size / next(sizes) if is_resharded else 1
                yield Rows(batch.images, batch.labels, weight)
            if step != last:
                raise CheckError(
                    f"Ray Data ran out of rows after step {step}, but should have had rows up to step {last}"
                )


def _dealt_anew(work: ReadPlan, ranks: int) -> ReadPlan:
    """The same rows at each step, as one block for each of another number of ranks."""
    rows = work.rows.sort_by("step")
    _, starts, sizes = np.unique(rows["step"], return_index=True, return_counts=True)
    if sizes.min() < ranks:
        raise InputError(f"The checkpoint's steps have {sizes.min()} rows, too few for {ranks} trainers.")
    cuts = starts[:, None] + sizes[:, None] * np.arange(ranks) // ranks
    return ReadPlan(rows, np.append(cuts, len(rows)))
