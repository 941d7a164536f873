from typing import Any

from nighttrain.cluster.plan import ClusterPlan
from nighttrain.errors import InputError
from nighttrain.stages.stage import Inputs, Sections, Stage, StageSettings
from nighttrain.train.defaults import for_gpus
from nighttrain.train.preflight import check_model


def _defaults(settings: StageSettings, cluster: ClusterPlan) -> Sections:
    return {"train": for_gpus(settings.train, cluster)} if settings.ingest.step == "model" else {}


def _check(settings: StageSettings, cluster: ClusterPlan) -> None:
    if settings.ingest.step == "model" and settings.train.workload != "image":
        raise InputError(
            f"ingest.step=model trains on images, but train.workload is {settings.train.workload}. Choose another step."
        )


def _check_inputs(settings: StageSettings, inputs: Inputs) -> None:
    inputs.require_training_rows(per_trainer=1)
    trainers = inputs.layout.trainers
    if settings.ingest.rows_for(inputs.layout) < trainers:
        raise InputError(f"ingest.rows is {settings.ingest.rows}, too few for {trainers} trainers. Raise it.")
    if settings.ingest.step == "model":
        check_model(
            settings.train.model,
            len(inputs.catalog.classes),
            inputs.folder,
            inputs.timeout_s,
            python=inputs.cluster.python,
        )


def _arguments(settings: StageSettings) -> dict[str, Any]:
    train = settings.train if settings.ingest.step == "model" else None
    return {"settings": settings.ingest, "data": settings.data, "train": train}


def _user_code(settings: StageSettings) -> dict[str, str | None]:
    model = settings.train.model if settings.ingest.step == "model" else None
    return {"ingest.loader": settings.ingest.loader, "train.model": model}


INGEST = Stage(
    name="ingest",
    description="How fast rows reach the trainers, and what holds them back.",
    function="nighttrain.train.ingest_stage:ingest",
    arguments=_arguments,
    metrics=(
        "ingest.rows_per_s",
        "ingest.upstream_rows_per_s",
        "ingest.rows",
        "ingest.skipped_rows",
        "ingest.first_batch_s",
        "ingest.cold_first_batch_s",
        "ingest.accelerator_utilization",
        "ingest.wait_p50_ms",
        "ingest.wait_p99_ms",
        "ingest.wait_max_ms",
        "cluster.peak_data_nodes",
        "cluster.initial_data_nodes",
        "cluster.data_node_seconds",
        "cluster.fixed_data_node_seconds",
    ),
    occasional_metrics=(
        "ingest.spread",
        "ingest.operator_ms_per_row",
        "ingest.reference_rows_per_s",
        "ingest.requests",
        "ingest.request_retries",
        "ingest.fetched_mb",
        "ingest.request_p50_ms",
        "ingest.request_p99_ms",
        "ingest.object_store_peak_mb",
        "ingest.spilled_mb",
        "cluster.first_data_node_s",
        "cluster.last_data_node_s",
    ),
    roles=lambda settings: {"train", "data"},
    splits=("train",),
    defaults=_defaults,
    check=_check,
    check_inputs=_check_inputs,
    user_code=_user_code,
)
