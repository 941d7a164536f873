"""The training loop, as each trainer runs it."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.errors import CheckError
from nighttrain.ingest.batches import Batch, batches
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.passes import open_tuned
from nighttrain.ingest.sources import Catalog
from nighttrain.ingest.work import Schedule
from nighttrain.progress import Progress, Ticker
from nighttrain.record import Check
from nighttrain.train.checkpoints.manifest import Manifest
from nighttrain.train.checkpoints.saver import Saver, Timing
from nighttrain.train.checkpoints.store import StoredCheckpoint, folder_name
from nighttrain.train.job import Job
from nighttrain.train.learner import Learner
from nighttrain.train.proofs import check_ranks_agree, check_reads_back, weights_digest
from nighttrain.train.row_audit import RowAudit
from nighttrain.train.step_log import StepLog, warm_up_steps
from nighttrain.train.validation.hook import conclude
from nighttrain.train.validation.inline import InlineValidation
from nighttrain.train.weights import load_weights

ROWS_PER_DATASET = 1_000_000  # short epochs share a dataset, so that the pipeline does not drain between them


@dataclass
class Report:
    """What rank 0 measured."""

    steps: int
    resumed_at: int = 0
    rows: int = 0
    loss: float | None = None
    seconds: float = 0.0
    warm_up_rows: int = 0
    warm_up_s: float = 0.0
    """Both are a part of `rows` and `seconds`."""
    precision: str = ""
    peak_gpu_bytes: int = 0
    began_at: float = 0.0
    last_step_at: float = 0.0
    quiet_steps_s: list[float] = field(default_factory=list)
    steps_during_upload_s: list[float] = field(default_factory=list)
    inline_validations_s: list[float] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    data_nodes: set[str] = field(default_factory=set)
    unreadable: dict[str, str] = field(default_factory=dict)
    weights_sha256: str = ""
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def train_on_worker(job: Job, trainer: Trainer) -> Report:
    return _Training(job, trainer).run()


class _Training:
    def __init__(self, job: Job, trainer: Trainer) -> None:
        self.job, self.trainer, recipe = job, trainer, job.recipe
        self.catalog = Catalog.load(job.context.data_folder)
        self.schedule = Schedule(self.catalog.splits["train"], trainer.world_size, recipe.batch_size, recipe.seed)
        self.report = Report(steps=recipe.epochs * self.schedule.steps_per_epoch)
        self.resumed, self.report.notes = trainer.from_rank_zero(job.store.latest_whole)
        self.step = self.report.resumed_at = self.resumed.step if self.resumed else 0
        skipped = self.resumed.manifest.unreadable_rows if self.resumed else []
        self.audit = RowAudit(self.catalog, job.data.max_unreadable, trainer, skipped)

        weights = None if self.resumed else job.weights
        load = partial(load_weights, weights=weights, classes=len(recipe.classes)) if weights else None
        self.learner = Learner(recipe, trainer.device, self.report.steps, load)
        self.report.precision = self.learner.precision
        if self.learner.origin:
            self.report.notes.append(self.learner.origin)
        self.inline = InlineValidation(job, self.catalog, trainer) if job.validation.fn == "inline" else None
        self.saver = Saver(job.folder, job.checkpoint, validate=self.inline is None, check=self.learner.check_finite)
        if self.resumed:
            self.learner.restore(self.resumed.load())

    def run(self) -> Report:
        report, saver = self.report, self.saver
        every = self.job.checkpoint.every_steps or self.schedule.steps_per_epoch
        warm_at = report.resumed_at + warm_up_steps(report.steps - report.resumed_at)
        tick, log, began = Ticker(), StepLog(self.trainer.device, report.resumed_at), None

        for batch in self._batches():
            if began is None:
                began, report.began_at = time.perf_counter(), time.time()
            log.take(partial(self.learner.step, batch.images, batch.labels), during_upload=saver.is_uploading)
            self.step += 1
            if self.step == report.resumed_at + 1:
                saver.allocate(self._state())
            if self.trainer.rank == 0:
                tick(self.step / report.steps, f"step {self.step:,} of {report.steps:,}{log.last_loss_text}")
            if self.step % every == 0 or self.step == report.steps:
                report.loss = log.mean_loss()
                report.last_step_at = time.time()
                self._checkpoint(report.loss)
                report.seconds = time.perf_counter() - began
            if self.step <= warm_at:
                report.warm_up_rows += len(batch.rows)
            if self.step == warm_at:
                log.read()  # so that the GPU has finished these steps too
                report.warm_up_s = time.perf_counter() - began

        steady = [one for one in log.steps if one.number > warm_at]
        report.quiet_steps_s = [one.seconds for one in steady if not one.during_upload]
        report.steps_during_upload_s = [one.seconds for one in steady if one.during_upload]
        if self.trainer.rank == 0:
            Progress(fraction=1, text="waiting for the last upload and validation").emit()
        saver.finish()
        report.timings = saver.timings
        self._prove()
        return report

    def _batches(self) -> Iterator[Batch]:
        """The batch of each remaining step, with every row audited."""
        job, layout, trainer = self.job, self.job.context.layout, self.trainer
        transform = Transform(job.recipe.image_size, job.recipe.augmentation, job.data.max_pixels)
        config = LoaderConfig(
            self.catalog.source, transform, job.recipe.seed, layout.data_selector, layout.loading_cpus
        )
        span = self.schedule.steps_per_epoch * math.ceil(ROWS_PER_DATASET / len(self.schedule.index))
        while self.step < self.report.steps:
            until = min(self.report.steps, (self.step // span + 1) * span)
            work = self.schedule.work(self.step, until)
            self.audit.expect(work)
            blocks = open_tuned(work, config, trainer, in_order=True)()
            for batch in batches(self.audit.ledger.watch(blocks), trainer.device):
                if (batch.rows["step"] != self.step + 1).any():
                    raise CheckError(f"Ray Data delivered step {batch.rows['step'][0]}'s rows at step {self.step + 1}")
                self.audit.ledger.used.append(batch.rows)
                yield batch
            if self.step != until:
                raise CheckError(
                    f"Ray Data ran out of rows after step {self.step}, but should have had rows up to step {until}"
                )

    def _state(self) -> dict[str, Any]:
        epoch, step_in_epoch = divmod(self.step, self.schedule.steps_per_epoch)
        position = {"step": self.step, "epoch": epoch, "step_in_epoch": step_in_epoch}
        return {**self.learner.state(), "position": position, "classes": self.job.recipe.classes}

    def _checkpoint(self, loss: float) -> None:
        job = self.job
        self.audit.verify(self.step)
        manifest = Manifest(
            step=self.step,
            epoch=self.step / self.schedule.steps_per_epoch,
            metrics={"train_loss": loss, "learning_rate": float(self.learner.scheduler.get_last_lr()[0])},
            recipe=job.recipe,
            data=job.data.model_dump(mode="json"),
            unreadable_rows=self.audit.unreadable_rows,
        )
        coming = StoredCheckpoint(job.folder / folder_name(self.step), manifest)
        validation = self.inline.run(self.learner.model) if self.inline else None
        if validation and self.trainer.rank == 0:
            self.report.inline_validations_s.append(validation.seconds)
            coming.record(validation)  # before the manifest: nobody else could make up for it after a kill
        if self.trainer.rank == 0:
            job.announce(coming, "uploading")
        self.saver.save(self._state, manifest, lambda whole: conclude(job, replace(whole, validation=validation)))

    def _prove(self) -> None:
        report, audit, state = self.report, self.audit, self._state()
        report.rows, report.data_nodes, report.unreadable = audit.rows, audit.nodes, audit.unreadable
        digests = self.trainer.gather(weights_digest(dict(self.learner.model.named_parameters())))
        report.warm_up_rows = sum(self.trainer.gather(report.warm_up_rows))
        if self.trainer.device.type == "cuda":
            report.peak_gpu_bytes = max(self.trainer.gather(torch.cuda.max_memory_allocated(self.trainer.device)))
        if self.trainer.rank == 0:
            report.weights_sha256 = weights_digest(state["model"])
            report.checks = [
                *audit.checks(self.step),
                check_ranks_agree(digests),
                check_reads_back(self.job.store, state),
            ]
