from dataclasses import replace
from typing import Any

from nighttrain.cluster.plan import ClusterPlan, refuse_unshared
from nighttrain.errors import CheckError, InfrastructureError, InputError
from nighttrain.ingest.sources import DataSettings
from nighttrain.ingest.sources.sense import STATE_SPLITS
from nighttrain.ingest.text.tokenizer import Tokenizer
from nighttrain.record import RAN_WITH, StageResult
from nighttrain.stages.stage import Inputs, Sections, Stage, StageSettings
from nighttrain.stages.workloads import extras, kind_of_data
from nighttrain.storage import Location
from nighttrain.train.checkpoints.manifest import Manifest
from nighttrain.train.checkpoints.store import checkpoint_folder, open_for_scoring
from nighttrain.train.preflight import check_model


def _stored_manifest(settings: StageSettings) -> Manifest:
    """Of the checkpoint that `validation.checkpoint` names."""
    folder = _stored_folder(settings)
    try:
        return open_for_scoring(folder, settings.train.model, settings.train.workload).manifest
    except (InputError, CheckError, InfrastructureError) as error:
        raise InputError(f"validation.checkpoint: {error}") from error


def _stored_folder(settings: StageSettings) -> Location:
    if settings.validation.checkpoint is None:
        raise InputError("validation.checkpoint is not set. Give it a checkpoint's folder, as a run's record lists it.")
    return checkpoint_folder(settings.validation.checkpoint, settings.storage.endpoint)


def _check_stored_checkpoint(settings: StageSettings, cluster: ClusterPlan) -> None:
    if settings.validation.fn == "inline":
        raise InputError("validation.fn is inline, which needs a training to run in. Set validation.fn=map_batches.")
    refuse_unshared(cluster, {"validation.checkpoint": _stored_folder(settings).uri})


def _data_of_stored_checkpoint(settings: StageSettings, cluster: ClusterPlan) -> Sections:
    manifest = _stored_manifest(settings)
    recipe, data, trained_on = manifest.recipe, settings.data, DataSettings.model_validate(manifest.data)
    is_stated = data.text_path if recipe.workload == "lm" else data.path
    sections: Sections = {
        "data": data.with_defaults(tokenizer=trained_on.tokenizer) if is_stated else trained_on,
        "train": settings.train.model_copy(update={"workload": recipe.workload}),
    }
    if recipe.workload != "image":
        sections["validation"] = settings.validation.with_defaults(batch_size=recipe.batch_size)
    return sections


def refuse_seen_rows(trained_on: dict[str, Any], data: DataSettings, is_held_out: bool) -> None:
    hold_out = data.model_dump(mode="json", include={"train", "val", "holdout", "seed"})
    is_same_hold_out = hold_out.items() <= trained_on.items()
    is_same_data = (trained_on.get("path"), trained_on.get("text")) == (data.path, data.text)
    if is_held_out and is_same_data and not is_same_hold_out:
        raise InputError(
            f"The checkpoint was trained on {data.text_path} with another hold-out, so it has seen the rows that "
            f"would score it. Use its data.seed and data.holdout, or rows that it has not seen. {STATE_SPLITS}"
        )


def _check_rows_and_model(settings: StageSettings, inputs: Inputs) -> None:
    manifest = _stored_manifest(settings)
    if (trained_with := manifest.recipe.tokenizer) and inputs.text:
        if Tokenizer(settings.data.tokenizer_file).sha256 != trained_with.sha256:
            raise InputError(
                f"The checkpoint was trained with another tokenizer, {trained_with.name}. Set data.tokenizer."
            )
        refuse_seen_rows(manifest.data, settings.data, bool(inputs.text.held_below))
    if manifest.recipe.workload != "image":
        return
    refuse_seen_rows(manifest.data, settings.data, inputs.catalog.held_out)
    try:
        check_model(
            manifest.recipe.model,
            len(manifest.recipe.classes),
            inputs.folder,
            inputs.timeout_s,
            python=inputs.cluster.python,
        )
    except InputError as error:
        raise InputError(f"validation.checkpoint: in its manifest, {error}") from error


def _arguments(settings: StageSettings, trained: StageResult) -> dict[str, Any]:
    gpu = trained.details.get(RAN_WITH, {}).get("gpu")
    return {
        "settings": settings.validation,
        "data": settings.data,
        "train": settings.train,
        "checkpoint": settings.checkpoint,
        "trained_by": trained.details["job_id"],
        **({"trained_on": gpu} if gpu else {}),
    }


def _arguments_for_stored_checkpoint(settings: StageSettings) -> dict[str, Any]:
    return {
        "settings": settings.validation,
        "data": settings.data,
        "folder": _stored_folder(settings),
        "model": settings.train.model,
        "workload": settings.train.workload,
        "checkpoint": settings.checkpoint,
    }


VALIDATE = Stage(
    name="validate",
    description="Collects the validations made during training.",
    function="nighttrain.train.validation.stage:validate",
    arguments=_arguments,
    metrics=("validation.accuracy", "validation.perplexity", "validation.loss", "validation.duration_s"),
    roles=lambda settings: set() if settings.validation.fn == "inline" else {"validate"},
    needs=("train",),
    splits=("val",),
    reads=kind_of_data,
    extras=extras,
    user_code=lambda settings: {
        "train.workload": settings.train.workload,
        "train.model": settings.train.model,
        "validation.fn": settings.validation.fn,
    },
    is_repeatable=False,
)
EACH_WAY = replace(
    VALIDATE,
    description="Collects the validations of each training.",
    function="nighttrain.train.compare:validate",
    roles=lambda settings: {"validate"},
)
STORED_CHECKPOINT = replace(
    VALIDATE,
    description="Scores one stored checkpoint.",
    function="nighttrain.train.validation.stage:validate_one",
    arguments=_arguments_for_stored_checkpoint,
    needs=(),
    defaults=_data_of_stored_checkpoint,
    check=_check_stored_checkpoint,
    check_inputs=_check_rows_and_model,
)
