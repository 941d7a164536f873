"""The train stage. Run again after a failure, it resumes from the last whole checkpoint."""

import statistics
import time
from functools import partial

from nighttrain.cluster.gpu_types import peak_flops
from nighttrain.cluster.jobs.nodes import check_placement, nodes_by_group, wait_for_trainers_nodes
from nighttrain.cluster.jobs.trainers import run_trainers
from nighttrain.cluster.spec import StageContext
from nighttrain.common.text import count
from nighttrain.ingest.ledger import FEW_UNREADABLE
from nighttrain.ingest.sources import DataSettings
from nighttrain.progress import Progress
from nighttrain.record import RAN_WITH, Better, Metric, Role, StageResult
from nighttrain.train.checkpoints.uploads import abort_uploads
from nighttrain.train.goodput import account, goodput_metrics, goodput_table
from nighttrain.train.job import Job
from nighttrain.train.loop import Report, train_on_worker
from nighttrain.train.settings import CheckpointSettings, TrainSettings, ValidationSettings
from nighttrain.train.tokens import Tokens
from nighttrain.train.validation.hook import validation_hook


def train(
    context: StageContext,
    settings: TrainSettings,
    data: DataSettings,
    checkpoint: CheckpointSettings,
    validation: ValidationSettings,
) -> StageResult:
    return run_training(Job.of(context, data, settings, checkpoint, validation))


def run_training(job: Job) -> StageResult:
    layout, recipe = job.context.layout, job.recipe
    wait_for_trainers_nodes(layout)
    Progress(text=f"starting {layout.trainers} trainers").emit()
    job.store.clear_abandoned()
    try:
        report = run_trainers(
            partial(train_on_worker, job),
            group=layout.train_group,
            count=layout.trainers,
            emulated=layout.emulated,
            folder=job.folder,
            validation=None if job.validation.fn == "inline" else validation_hook(job),
        )
        final_wait_s = time.time() - report.began_at - report.seconds
        seconds = account(job.context, report.spent, final_wait_s) if report.spent else {}
    finally:
        abort_uploads(job.store.root)

    checks, notes = report.checks, report.notes
    if report.rows and recipe.workload == "image":
        placement = nodes_by_group(layout, report.data_nodes)
        checks.append(check_placement("data tasks on their nodes", placement, layout.loading_groups))
    if report.resumed_at:
        notes.append(f"Resumed from the checkpoint of step {report.resumed_at:,}.")
    if report.unreadable:
        notes += [f"Unreadable files: {check.detail}." for check in checks if check.name == FEW_UNREADABLE]
    if (changes := {"light": "shifts and flips", "shift": "shifts"}.get(recipe.augmentation)) and not recipe.transform:
        notes.append(f"Images are augmented lightly, by {changes}, at {recipe.image_size} pixels.")
    if recipe.trainers != layout.trainers:
        notes.append(f"The training began on {count(recipe.trainers, 'trainer')}, and keeps their global batch.")
    if recipe.optimizer:
        notes.append(f"{recipe.optimizer} made {report.optimizer}.")
    name = {"image": f"{recipe.model} model", "lm": f"{recipe.model} language model"}.get(recipe.workload)
    result = StageResult(
        name="train",
        summary=f"{name or recipe.workload}, {report.steps:,} steps on {count(layout.trainers, 'trainer')}",
        metrics=_metrics(job, report, final_wait_s) if report.timings else [],
        checks=checks,
        notes=notes,
        details={
            "job_id": job.context.job_id,
            "recipe": recipe.model_dump(exclude={"classes"}),
            RAN_WITH: {"precision": report.precision} | ({"optimizer": report.optimizer} if recipe.optimizer else {}),
            "resumed_at_step": report.resumed_at,
            "weights_sha256": report.weights_sha256,
            "unreadable": report.unreadable,
            "loop": {"began_at": report.began_at, "seconds": report.seconds},
            "uploads": [vars(timing) for timing in report.timings],
        },
    )
    if recipe.workload == "lm":
        _account_for_tokens(job, result)
    if report.timings:
        result.metrics += goodput_metrics(seconds, _labels(job))
        result.tables.append(goodput_table(seconds, job.variant))
        blocked_ms = 1000 * result.metric("checkpoint.blocked_s").value
        result.summary += f", loss {report.loss:.2f}; {blocked_ms:,.0f} ms blocked per {job.checkpoint.mode} checkpoint"
    return result


def _account_for_tokens(job: Job, result: StageResult) -> None:
    packed = Tokens.load(job.context.data_folder).packed
    tokens = {"train": packed.tokens("train"), "left_over": packed.left_over, "val": packed.tokens("val")}
    result.details |= {"tokens": tokens, "unreadable": packed.reading.problems}
    result.notes.append(f"Each epoch trains on {tokens['train']:,} tokens, and {packed.left_over:,} are left over.")
    if packed.reading.bad_lines:
        result.notes.append(f"{packed.reading.describe(job.data.max_unreadable)}.")


def _labels(job: Job) -> dict[str, str | int]:
    return {"mode": job.checkpoint.mode, "validation": job.validation.fn}


def _metrics(job: Job, report: Report, final_wait_s: float) -> list[Metric]:
    labels = _labels(job)

    def metric(
        name: str, samples: list[float], unit: str, role: Role, better: Better = "lower", group: str = ""
    ) -> list[Metric]:
        stated = {"role": role, "group": group}
        return [Metric.median(name, samples, unit, better, **labels).model_copy(update=stated)] if samples else []

    quiet, during = report.quiet_steps_s, report.steps_during_upload_s
    slowdown = [statistics.median(during) / statistics.median(quiet)] if quiet and during else []
    blocked_s, durable_s = [one.blocked_s for one in report.timings], [one.durable_s for one in report.timings]
    steady_rate = (report.rows - report.warm_up_rows) / (report.seconds - report.warm_up_s)
    peak_gib = report.peak_gpu_bytes / 2**30
    tokens_rate = [steady_rate * report.tokens_per_row] if report.tokens_per_row else []
    peak = peak_flops(report.gpus, report.precision)
    mfu = [steady_rate * report.flops_per_row / peak] if report.flops_per_row and peak else []
    return [
        *metric("train.tokens_per_s", tokens_rate, "tokens/s", "headline", "higher"),
        *metric("train.rows_per_s", [steady_rate], "rows/s", "derived" if tokens_rate else "headline", "higher"),
        *metric("train.mfu", mfu, "ratio", "derived", "higher"),
        *metric("train.warm_up_s", [report.warm_up_s] if report.warm_up_s else [], "s", "detail"),
        *metric("train.peak_gpu_memory_gib", [peak_gib] if peak_gib else [], "GiB", "watched"),
        *metric("train.loss", [] if report.loss is None else [report.loss], "nats", "watched"),
        *metric("train.step_s", [statistics.median(quiet)] if quiet else [], "s", "part"),
        *metric("train.final_wait_s", [final_wait_s], "s", "part"),
        *metric("train.total_s", [report.seconds + final_wait_s], "s", "watched"),
        *metric("checkpoint.blocked_s", blocked_s, "s", "headline", group="checkpoints"),
        *metric("checkpoint.durable_s", durable_s, "s", "watched", group="checkpoints"),
        *metric("checkpoint.step_slowdown", slowdown, "ratio", "part", group="checkpoints"),
        *metric("validation.blocked_s", report.inline_validations_s, "s", "watched"),
    ]
