"""The training loop, as each trainer runs it."""

import math
import statistics
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.errors import CheckError
from nighttrain.ingest.ledger import worst
from nighttrain.progress import Progress, Ticker
from nighttrain.record import Check
from nighttrain.train.checkpoints.manifest import Manifest, TimeSpent
from nighttrain.train.checkpoints.saver import Saver, Timing
from nighttrain.train.checkpoints.store import StoredCheckpoint, folder_name
from nighttrain.train.feeds.feed import Feed
from nighttrain.train.feeds.images import ImageFeed
from nighttrain.train.feeds.indexed import IndexedFeed
from nighttrain.train.goodput import Stopwatch
from nighttrain.train.inference import for_inference
from nighttrain.train.job import Job
from nighttrain.train.learner import Learner
from nighttrain.train.optimizers import describe_optimizer
from nighttrain.train.proofs import check_ranks_agree, check_reads_back, weights_digest
from nighttrain.train.step_log import StepLog, warm_up_steps
from nighttrain.train.validation.hook import conclude
from nighttrain.train.validation.inline import InlineValidation
from nighttrain.train.weights import load_weights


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
    tokens_per_row: int | None = None
    flops_per_row: float | None = None
    precision: str = ""
    optimizer: str = ""
    gpus: list[str] = field(default_factory=list)
    peak_gpu_bytes: int = 0
    began_at: float = 0.0
    spent: TimeSpent | None = None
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
        self.job, self.trainer, recipe, workload = job, trainer, job.recipe, job.workload()
        self.resumed, notes = trainer.from_rank_zero(job.store.latest_whole)
        self.step = self.resumed.step if self.resumed else 0
        self.feed: Feed
        if (dataset := workload.dataset("train")) is None:
            self.feed = ImageFeed(job, trainer, self.resumed.manifest.unreadable_rows if self.resumed else [])
        else:
            self.feed = IndexedFeed(workload, dataset, trainer)
        self.report = report = Report(recipe.epochs * self.feed.steps_per_epoch, self.step, notes=notes)
        report.tokens_per_row, report.flops_per_row = workload.tokens_per_row, workload.flops_per_row
        longest = min(self.feed.steps_per_epoch, math.ceil(report.steps / workload.fewest_checkpoints))
        self.interval = job.checkpoint.every_steps or longest

        weights = None if self.resumed else job.weights
        load = partial(load_weights, weights=weights, classes=len(recipe.classes) or None) if weights else None
        self.learner = learner = Learner(workload, trainer.device, report.steps, load)
        report.precision, report.optimizer = learner.precision, describe_optimizer(learner.optimizer, learner.scheduler)
        report.notes += [learner.origin] if learner.origin else []
        self.is_sharded = recipe.strategy == "fsdp2"
        self.inline = InlineValidation(job, workload, trainer) if job.validation.fn == "inline" else None
        self.saver = Saver(job.folder, job.checkpoint, self.inline is None, learner.check_finite, self.is_sharded)
        if self.resumed:
            self._restore(self.resumed)

    def run(self) -> Report:
        report, saver, context = self.report, self.saver, self.job.context
        warm_at = report.resumed_at + warm_up_steps(report.steps - report.resumed_at)
        tick, log, watch = Ticker(), StepLog(self.trainer.device, report.resumed_at), None

        for rows in self.feed.steps(self.step, report.steps):
            watch = watch or Stopwatch(context, self.resumed.manifest.spent if self.resumed else None)
            log.take(partial(self.learner.step, *rows), during_upload=saver.is_uploading)
            self.step += 1
            if self.step == report.resumed_at + 1:
                log.read()
                with watch.checkpointing():
                    saver.allocate(self._state())
            if self.trainer.rank == 0:
                tick(self.step / report.steps, f"step {self.step:,} of {report.steps:,}{log.last_loss_text}")
            if self.step % self.interval == 0 or self.step == report.steps:
                report.loss = self._of_all_ranks(log.mean_loss())
                spent = watch.spent(log.seconds)
                with watch.checkpointing():
                    self._checkpoint(report.loss, spent)
                report.began_at, report.seconds, report.spent = watch.began_at, watch.seconds, watch.spent(log.seconds)
            if self.step <= warm_at:
                report.warm_up_rows += len(rows.targets)
            if self.step == warm_at:
                log.read()  # so that the GPU has finished these steps too
                report.warm_up_s = watch.seconds

        steady = [one for one in log.steps if one.number > warm_at]
        report.quiet_steps_s = [one.seconds for one in steady if not one.during_upload]
        report.steps_during_upload_s = [one.seconds for one in steady if one.during_upload]
        if self.trainer.rank == 0:
            Progress(fraction=1, text="waiting for the last upload and validation").emit()
        saver.finish()
        report.timings = saver.timings
        self._prove()
        return report

    def _of_all_ranks(self, loss: float) -> float:
        """A classifier under DDP reports rank 0's, as its history has it."""
        is_rank_zeros = self.job.recipe.workload == "image" and not self.is_sharded
        return loss if is_rank_zeros else statistics.fmean(self.trainer.gather(loss))

    def _position(self) -> dict[str, int]:
        epoch, step_in_epoch = divmod(self.step, self.feed.steps_per_epoch)
        position = {"step": self.step, "epoch": epoch, "step_in_epoch": step_in_epoch}
        return position | ({"rows": self.feed.audit.size} if self.job.recipe.workload != "image" else {})

    def _state(self) -> dict[str, Any]:
        return {**self.learner.state(), "position": self._position(), "classes": self.job.recipe.classes}

    def _restore(self, checkpoint: StoredCheckpoint) -> None:
        state = checkpoint.load(room=self.learner.room_for())
        if state["position"] != self._position():
            raise CheckError(
                f"The data has changed since {checkpoint.folder} was saved at {state['position']}: that step is now "
                f"at {self._position()}. Start a new run."
            )
        self.learner.restore(state)

    def _checkpoint(self, loss: float, spent: TimeSpent) -> None:
        job, audit = self.job, self.feed.audit
        audit.verify(self.step)
        manifest = Manifest(
            step=self.step,
            epoch=self.step / self.feed.steps_per_epoch,
            metrics={"train_loss": loss, **self.learner.learning_rates},
            recipe=job.recipe,
            data=job.data.model_dump(mode="json"),
            unreadable_rows=audit.unreadable_rows,
            inference=for_inference(job.recipe),
            spent=spent,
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
        report, trainer, audit, state = self.report, self.trainer, self.feed.audit, self._state()
        report.rows, report.data_nodes, report.unreadable = audit.rows, audit.nodes, audit.unreadable
        report.warm_up_rows = sum(trainer.gather(report.warm_up_rows))
        report.checks = audit.checks(self.step)
        if trainer.gpu:
            report.gpus = trainer.gather(trainer.gpu.name)
            report.peak_gpu_bytes = max(trainer.gather(torch.cuda.max_memory_allocated(trainer.device)))
        if self.is_sharded:
            report.weights_sha256 = weights_digest(state["model"])
            report.checks.append(worst(trainer.gather(check_reads_back(self.job.store, state, trainer.rank))))
            return
        report.checks.append(
            check_ranks_agree(trainer.gather(weights_digest(dict(self.learner.model.named_parameters()))))
        )
        if trainer.rank == 0:
            report.weights_sha256 = weights_digest(state["model"])
            report.checks.append(check_reads_back(self.job.store, state))
