from dataclasses import replace
from typing import Any

from nighttrain.cluster.plan import ClusterPlan, refuse_unshared
from nighttrain.cluster.requirements import require_extra
from nighttrain.errors import InputError
from nighttrain.ingest.sources.sense import STATE_LABELS
from nighttrain.stages.stage import Inputs, Sections, Stage, StageSettings
from nighttrain.storage import Location
from nighttrain.train.checkpoints.retention import check_ranking
from nighttrain.train.preflight import check_model
from nighttrain.train.tracking.names import check_trackers
from nighttrain.train.workload import for_gpus, long_enough, with_full_batches


def _defaults(settings: StageSettings, cluster: ClusterPlan) -> Sections:
    train = for_gpus(settings.train, cluster)
    return {"train": train, "data": with_full_batches(settings.data, train, cluster.layout)}


def _defaults_for_data(settings: StageSettings, inputs: Inputs) -> Sections:
    train, checkpoint = long_enough(settings.train, settings.checkpoint, inputs.catalog, inputs.layout)
    return {"train": train, "checkpoint": checkpoint}


def _check(settings: StageSettings, cluster: ClusterPlan) -> None:
    check_ranking(settings.checkpoint, settings.validation.fn)
    for tracker in settings.tracking.trackers:
        require_extra(tracker, [tracker], f"tracking.{tracker}")
    check_trackers(settings.tracking, [*settings.validation.metrics, settings.checkpoint.best_by or "loss"])
    if weights := _weights(settings):
        if _extras(settings):
            require_extra("hub", ["huggingface_hub", "safetensors"], "train.weights")
        if not weights.uri.startswith("hf://") and not weights.exists():
            raise InputError(f"train.weights: {weights} does not exist")
        refuse_unshared(cluster, {"train.weights": weights.uri})


def _check_inputs(settings: StageSettings, inputs: Inputs) -> None:
    inputs.require_training_rows(per_trainer=2)  # batch norm needs as many
    classes = inputs.catalog.classes
    if len(classes) < 2 and not inputs.catalog.pending:
        raise InputError(
            f"data.path: {inputs.catalog.path} has one class, {classes[0]}; training needs two or more. {STATE_LABELS}"
        )
    check_model(
        settings.train.model, max(2, len(classes)), inputs.folder, inputs.timeout_s, _weights(settings), inputs.python
    )


def _extras(settings: StageSettings) -> list[str]:
    weights = settings.train.weights or ""
    return ["hub"] if weights.startswith("hf://") or weights.endswith(".safetensors") else []


def _weights(settings: StageSettings) -> Location | None:
    uri = settings.train.weights
    return Location(uri=uri, endpoint=settings.data.endpoint) if uri else None


def _arguments(settings: StageSettings) -> dict[str, Any]:
    return {
        "settings": settings.train,
        "data": settings.data,
        "checkpoint": settings.checkpoint,
        "validation": settings.validation,
    }


def _user_code(settings: StageSettings) -> dict[str, str | None]:
    return {
        "train.model": settings.train.model,
        "checkpoint.fn": settings.checkpoint.fn,
        "validation.fn": settings.validation.fn,
    }


TRAIN = Stage(
    name="train",
    description="Trains, while checkpoints are uploaded and validated.",
    function="nighttrain.train.stage:train",
    arguments=_arguments,
    metrics=(
        "train.rows_per_s",
        "train.loss",
        "train.final_wait_s",
        "train.total_s",
        "checkpoint.blocked_s",
        "checkpoint.durable_s",
        "validation.blocked_s",
    ),
    occasional_metrics=("train.step_s", "train.warm_up_s", "train.peak_gpu_memory_gib", "checkpoint.step_slowdown"),
    roles=lambda settings: {"train", "data"},
    followed_by=("validate",),  # a validation that fails does not stop training
    splits=("train", "val"),
    defaults=_defaults,
    defaults_for_data=_defaults_for_data,
    check=_check,
    check_inputs=_check_inputs,
    user_code=_user_code,
    extras=_extras,
    ignored_on_rerun=("validation",),  # a fix to the validation function is no reason to train again
    is_repeatable=False,  # a second training would resume from the first one's last checkpoint
)
EACH_WAY = replace(
    TRAIN,
    description="Trains once for each way to save and validate checkpoints.",
    function="nighttrain.train.compare:train",
)
