"""The validate stage: collects the validations made during training, and makes those that are missing."""

import dataclasses
from collections import Counter

from nighttrain.cluster.gpus import record_gpus
from nighttrain.cluster.jobs.nodes import check_placement, is_one_host
from nighttrain.cluster.spec import StageContext
from nighttrain.common.text import count
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.progress import Progress
from nighttrain.record import Better, Check, Failure, Metric, Role, StageResult, Table
from nighttrain.storage import Location
from nighttrain.train.checkpoints.retention import best_first, prune, ranking_direction, ranking_metric
from nighttrain.train.checkpoints.store import DamagedCheckpoint, StoredCheckpoint, open_for_scoring
from nighttrain.train.job import Job
from nighttrain.train.settings import (
    BUILT_IN_METRICS,
    BUILT_IN_VALIDATIONS,
    CheckpointSettings,
    TrainSettings,
    ValidationSettings,
)
from nighttrain.train.tokens import Tokens
from nighttrain.train.validation import hook
from nighttrain.train.validation.gpu_type import check_gpu_type


def validate(
    context: StageContext,
    settings: ValidationSettings,
    data: DataSettings,
    train: TrainSettings,
    checkpoint: CheckpointSettings,
    trained_by: str,
    trained_on: str = "",
) -> StageResult:
    return collect(Job.of(context, data, train, checkpoint, settings), trained_by, trained_on)


def validate_one(
    context: StageContext,
    settings: ValidationSettings,
    data: DataSettings,
    folder: Location,
    model: str,
    checkpoint: CheckpointSettings,
    workload: str = "image",
) -> StageResult:
    """Scores any stored checkpoint, and writes nothing beside it. `model` and `workload` are those of `train`."""
    stored = open_for_scoring(folder, model, workload)
    stored.verify()
    job = Job(context, data, recipe := stored.manifest.recipe, checkpoint, settings)
    fingerprint = data.path or ""
    if recipe.workload == "image":
        fingerprint = Catalog.load(context.data_folder).describe()["fingerprint"]
    elif recipe.workload == "lm":
        fingerprint = Tokens.prepare(
            context, data, recipe.sequence_length, context.layout.validation_selector
        ).fingerprint
    Progress(text=f"scoring step {stored.step:,}").emit()
    notes = []
    if fingerprint != recipe.data_fingerprint:
        notes.append(
            "The data or its hold-out has changed since training, so the model may have been trained on these rows."
        )
    return _result(job, [dataclasses.replace(stored, validation=hook.validate(job, stored))], [], notes)


def collect(job: Job, trained_by: str, trained_on: str = "") -> StageResult:
    """`trained_by` is the job that finished the training, and `trained_on` names its GPUs."""
    damage, notes = [], []
    found = job.store.checkpoints()
    # A job that died took its queue of validations with it, and storage can lose one. But if the job that
    # finished validated nothing, Train's hook is broken, and scoring them now would hide that.
    its_own = [one.validation for one in found if one.job_id == trained_by]
    hook_is_broken = bool(its_own) and not any(its_own) and job.context.attempt == 1
    for stored in (one for one in found if one.state == "kept"):
        Progress(text=f"checking step {stored.step:,}").emit()
        try:
            stored.verify()
        except DamagedCheckpoint as error:
            stored.retire("damaged")
            damage.append(str(error))
            continue
        if _needs_scoring(job, stored) and not hook_is_broken:
            hook.validate_and_record(job, stored)
            notes.append(f"Step {stored.step:,} was scored after training.")
    prune(job.store, job.checkpoint)
    checkpoints = job.store.checkpoints()
    for one in checkpoints:  # what the workers said last may not have reached the log before their job ended
        job.announce(one)
    return _result(job, checkpoints, damage, notes, trained_on)


def _needs_scoring(job: Job, stored: StoredCheckpoint) -> bool:
    if job.validation.fn == "inline":
        return False
    if stored.validation is None:
        return True
    failure = stored.validation.failure
    return failure is not None and (failure.kind == "infrastructure" or stored.validation.attempt < job.context.attempt)


def _result(
    job: Job, checkpoints: list[StoredCheckpoint], damage: list[str], notes: list[str], trained_on: str = ""
) -> StageResult:
    layout, usable = job.context.layout, [one for one in checkpoints if one.state != "damaged"]
    validations = [one.validation for one in usable if one.validation]
    unscored = [f"{one.step:,}" for one in usable if not one.scores]
    checks = [
        Check(
            name="every checkpoint has metrics",
            passed=bool(usable) and not unscored,
            detail=f"no metrics for step {', '.join(unscored)}" if unscored else count(len(usable), "checkpoint"),
        ),
        Check(
            name="kept checkpoints are whole",
            passed=not damage,
            detail="; ".join(damage) or "checked by size and checksum",
        ),
    ]
    nodes: Counter[str] = Counter()
    for validation in validations:
        if validation.way != "inline":
            nodes |= Counter(validation.nodes)
    if nodes:
        checks.append(check_placement("validation on its own nodes", nodes, layout.with_role("validate")))
    gpus = list(dict.fromkeys(gpu for validation in validations for gpu in validation.gpus))
    group = layout.train_group if job.validation.fn == "inline" else layout.validation_group
    if gpus and job.validation.fn != "inline":
        checks.append(check_gpu_type([gpu for _, gpu in gpus], trained_on, layout, job.validation, is_one_host()))
    counts = {validation.rows for validation in validations if not validation.failure} - {None}
    if counts:
        rows = " or ".join(map(str, counts))
        checks.append(
            Check(name="every row scored once", passed=len(counts) == 1, detail=f"{rows} rows, checked by id")
        )
    if unreadable := {name for validation in validations for name in validation.unreadable}:
        notes.append(f"Skipped {count(len(unreadable), 'unreadable validation file')}, such as {min(unreadable)}.")

    ranked, metric = best_first(usable, job.checkpoint), ranking_metric(usable, job.checkpoint)
    scored = [one for one in usable if one.scores]
    best = ranked[0] if ranked else None
    if scored and not best:
        names = ", ".join(scored[-1].scores)
        notes.append(
            "No checkpoint is ranked best, so all are kept. "
            f"To rank them, set checkpoint.best_by to one of {names}, and checkpoint.best_is to lowest or highest."
        )
    directions = BUILT_IN_METRICS | job.validation.metrics
    if metric and (better := ranking_direction(metric, job.checkpoint)):
        directions[metric] = better
    if scored and (unstated := [name for name in scored[-1].scores if name not in directions]):
        notes.append(
            f"No alert watches {', '.join(unstated)}. "
            "To get alerts, say in validation.metrics whether higher or lower is better."
        )
    result = StageResult(
        name="validate",
        metrics=_metrics(job, best or scored[-1], usable, directions) if scored else [],
        checks=checks,
        notes=notes,
        tables=[_table(job, checkpoints, best)],
        details={"checkpoints": [_entry(one) for one in checkpoints], "best": best and _entry(best)},
        failure=_first_failure(usable),
    )
    record_gpus(result, gpus, group.accelerator if group else None)
    if best and metric:
        among = count(len(usable), "checkpoint")
        result.summary = f"best {metric} {best.scores[metric]:.3f} at step {best.step:,}, of {among}"
    return result


def _first_failure(checkpoints: list[StoredCheckpoint]) -> Failure | None:
    for one in checkpoints:
        if one.validation and (failure := one.validation.failure):
            return failure.model_copy(update={"message": f"step {one.step:,}: {failure.message}"})
    return None


def _metrics(
    job: Job, best: StoredCheckpoint, checkpoints: list[StoredCheckpoint], directions: dict[str, Better]
) -> list[Metric]:
    labels: dict[str, str | int] = {"validation": job.validation.fn}
    roles: dict[str, Role] = {
        name: "headline" if name in ("accuracy", "perplexity") else "watched" for name in directions
    }
    if job.validation.fn in BUILT_IN_VALIDATIONS and job.recipe.workload == "lm":
        roles["loss"] = "derived"
    seconds = [one.validation.seconds for one in checkpoints if one.validation and one.scores]
    return [
        *(
            Metric(
                name=f"validation.{name}",
                value=value,
                unit={"accuracy": "ratio", "loss": "nats"}.get(name, ""),
                better=directions.get(name, "higher"),
                labels=labels,
                role=roles.get(name, "detail"),
            )
            for name, value in best.scores.items()
        ),
        Metric.median("validation.duration_s", seconds, "s", "lower", **labels),
    ]


def _entry(checkpoint: StoredCheckpoint) -> dict[str, object]:
    validation = checkpoint.validation
    return {
        "step": checkpoint.step,
        "epoch": checkpoint.manifest.epoch,
        "uri": checkpoint.folder.uri,
        "state": checkpoint.state,
        "bytes": sum(file.bytes for file in checkpoint.manifest.files.values()),
        "metrics": checkpoint.manifest.metrics | checkpoint.scores,
        "validation": validation and validation.model_dump(mode="json", exclude={"metrics", "gpus"}),
    }


def _table(job: Job, checkpoints: list[StoredCheckpoint], best: StoredCheckpoint | None) -> Table:
    names = list(dict.fromkeys(name for one in checkpoints for name in one.scores))
    rows = [
        [
            f"{one.step:,}",
            f"{one.manifest.epoch:.3g}",
            f"{one.manifest.metrics['train_loss']:.3f}",
            *(f"{one.scores[name]:.3f}" if name in one.scores else "" for name in names),
            "kept, best" if one is best else one.state,
        ]
        for one in checkpoints
    ]
    title = f"Checkpoints of {job.variant}" if job.variant else "Checkpoints"
    return Table(title=title, columns=["step", "epoch", "train loss", *names, "state"], rows=rows)
