"""The whole cost of checkpoints: the same training three times on one cluster, as Ray's own comparison runs it."""

import dataclasses
import time

from nighttrain.cluster.spec import StageContext
from nighttrain.ingest.sources import DataSettings
from nighttrain.progress import Progress
from nighttrain.record import RAN_WITH, Check, StageResult, Table
from nighttrain.train.job import Job
from nighttrain.train.settings import CheckpointSettings, TrainSettings, ValidationSettings
from nighttrain.train.validation.stage import collect

VARIANTS = (("sync", "inline"), ("async", "map_batches"), ("async", "trainer"))
COLUMNS = {
    "checkpoint.blocked_s": "blocked s",
    "validation.blocked_s": "validating s",
    "checkpoint.step_slowdown": "step × in upload",
    "checkpoint.durable_s": "durable s",
    "train.final_wait_s": "final wait s",
    "train.total_s": "total s",
}


def train(
    context: StageContext,
    settings: TrainSettings,
    data: DataSettings,
    checkpoint: CheckpointSettings,
    validation: ValidationSettings,
) -> StageResult:
    from nighttrain.train.stage import run_training

    results = {}
    for job in _jobs(Job.of(context, data, settings, checkpoint, validation), context.job_id):
        Progress(fraction=0, text=job.variant).emit()
        afresh = context.model_copy(update={"began_at": time.time(), "is_retry": False})
        results[job.variant] = run_training(dataclasses.replace(job, context=afresh))

    digests = {result.details["weights_sha256"] for result in results.values()}
    same = Check(name="all variants end with the same weights", passed=len(digests) == 1, detail="compared by checksum")
    # A rehearsal's CPUs compute exactly; cuDNN's kernels need not.
    merged = _merge("train", results, [same] if context.layout.emulated else [])
    figures = {variant: {m.name: m.value for m in result.metrics} for variant, result in results.items()}
    rows = [[variant, *(f"{its[n]:.3f}" if n in its else "–" for n in COLUMNS)] for variant, its in figures.items()]
    merged.tables.append(Table(title="Cost of checkpoints", columns=["variant", *COLUMNS.values()], rows=rows))
    totals = [f"{variant} {its['train.total_s']:.1f} s" for variant, its in figures.items() if "train.total_s" in its]
    merged.summary = ", ".join(totals)
    merged.details["job_id"] = context.job_id
    merged.details[RAN_WITH] = next(iter(results.values())).details.get(RAN_WITH, {})
    return merged


def validate(
    context: StageContext,
    settings: ValidationSettings,
    data: DataSettings,
    train: TrainSettings,
    checkpoint: CheckpointSettings,
    trained_by: str,
    trained_on: str = "",
) -> StageResult:
    jobs = _jobs(Job.of(context, data, train, checkpoint, settings), trained_by)
    results = {job.variant: collect(job, trained_by, trained_on) for job in jobs}
    merged = _merge("validate", results, [])
    merged.details[RAN_WITH] = results["async-trainer"].details.get(RAN_WITH, {})
    merged.summary = "; ".join(dict.fromkeys(result.summary for result in results.values()))
    return merged


def _jobs(base: Job, trained_by: str) -> list[Job]:
    return [
        dataclasses.replace(
            base,
            checkpoint=base.checkpoint.model_copy(update={"mode": mode, "fn": None}),
            validation=base.validation.model_copy(update={"fn": way}),
            variant=f"{mode}-{way}",
            subfolder=f"{mode}-{way}-{trained_by}",  # a retry starts anew: a resumed training's times would not compare
        )
        for mode, way in VARIANTS
    ]


def _merge(stage: str, results: dict[str, StageResult], checks: list[Check]) -> StageResult:
    named = [
        check.model_copy(update={"name": f"{variant}: {check.name}"})
        for variant, result in results.items()
        for check in result.checks
    ]
    return StageResult(
        name=stage,
        metrics=[metric for result in results.values() for metric in result.metrics],
        checks=named + checks,
        notes=[f"{variant}: {note}" for variant, result in results.items() for note in result.notes],
        tables=[table for result in results.values() for table in result.tables],
        details={"variants": {variant: result.details for variant, result in results.items()}},
        failure=next((result.failure for result in results.values() if result.failure), None),
    )
