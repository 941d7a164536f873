"""Everything that can be known, and refused, before a cluster is paid for."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from nighttrain.cluster.files import ClusterFile, read_cluster_file, refuse_unknown_resources
from nighttrain.cluster.layout import choose_placement, refuse_no_room_to_validate, refuse_too_many_trainers
from nighttrain.cluster.local import machine
from nighttrain.cluster.local.rehearsal import rehearse
from nighttrain.cluster.model import Layout
from nighttrain.configs.loader import Request, load_settings
from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import Preset, cluster_path, find_preset
from nighttrain.errors import CheckError, InfrastructureError, InputError
from nighttrain.ingest.sources import Catalog, DataSettings, scan
from nighttrain.p2p.availability import refuse_missing
from nighttrain.p2p.seats import choose_seats
from nighttrain.project import Project, check_project, require_extra
from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.settings import is_users

ROWS_PER_TRAINER = 2  # batch norm needs as many


@dataclass(frozen=True)
class Plan:
    preset: Preset
    settings: RunSettings
    settings_file: Path | None
    cluster_file: ClusterFile
    layout: Layout
    catalog: Catalog | None
    """None if no stage reads data."""
    project: Project | None
    """None if no stage runs code from the user's folder."""
    checkpoint: StoredCheckpoint | None
    """The one to score, for a run that validates without training."""

    @property
    def lifetime_s(self) -> float:
        """The longest that the cluster can be needed."""
        return sum(self.settings.deadlines.of(step) + 60 for step in ["provision", *self.preset.stages])


def make_plan(request: Request) -> Plan:
    """The quickest checks come first."""
    preset, settings = find_preset(request.name), load_settings(request)
    stages = set(preset.stages)
    cluster_file, layout = _plan_cluster(settings, preset)
    if stages & {"sendrecv", "signal"}:
        _check_links(settings, layout)

    checkpoint = _find_checkpoint(settings) if stages == {"validate"} else None
    if checkpoint and settings.data.path is None:
        settings = settings.with_data(DataSettings.model_validate(checkpoint.manifest.data))
    if "train" in stages:
        _check_weights(settings)
        for tracker in settings.tracking.trackers:
            require_extra(tracker, [tracker], f"tracking.{tracker}")
    _check_storage(settings.storage.location)
    catalog = _plan_data(settings, stages, layout) if stages & {"ingest", "train", "validate"} else None

    folders = [request.project, *([request.settings_file.parent] if request.settings_file else [])]
    unwanted = [settings.storage.uri, settings.data.path]
    project = check_project(_functions(settings, stages, checkpoint), settings.code.packages, folders, unwanted)
    return Plan(preset, settings, request.settings_file, cluster_file, layout, catalog, project, checkpoint)


def _plan_cluster(settings: RunSettings, preset: Preset) -> tuple[ClusterFile, Layout]:
    path = cluster_path(settings.cluster.file)
    shape, file = read_cluster_file(path, settings.cluster.instance_types), f"the cluster file {settings.cluster.file}"
    refuse_unknown_resources(shape, path)
    refuse_too_many_trainers(shape, settings.train.workers, file)
    placement = choose_placement(shape, settings.ingest.placement, file)
    is_inline = settings.validation.fn == "inline" and preset.name != "train/compare"
    if "validate" in preset.stages and not is_inline:
        refuse_no_room_to_validate(shape, settings.validation.workers, file)
    if is_inline and preset.stages == ["validate"]:
        raise InputError("validation.fn is inline, which needs a training to run in. Set validation.fn=map_batches.")
    trainers, validators = settings.train.workers, settings.validation.workers
    return shape, rehearse(shape, placement, trainers, validators, cores=machine.cores(), gpus=len(machine.gpu_ids()))


def _check_links(settings: RunSettings, layout: Layout) -> None:
    seats = choose_seats(layout, settings.p2p.pairs)
    if len(seats) < 2:
        raise InputError("The p2p benchmarks need two ranks, and this cluster has room for one. Set train.workers=2.")
    refuse_missing(settings.p2p, gpus=0 if layout.emulated else len(seats), shared_host=True, on_this_machine=True)


def _find_checkpoint(settings: RunSettings) -> StoredCheckpoint:
    if settings.validation.checkpoint is None:
        raise InputError("validation.checkpoint is not set. Give it a checkpoint's folder, as a run's record lists it.")
    uri = settings.validation.checkpoint.removesuffix("/manifest.json").removesuffix("/state.pt")
    try:
        found = StoredCheckpoint.at(Location(uri=uri, endpoint=settings.storage.endpoint))
    except (CheckError, InfrastructureError) as error:
        raise InputError(f"validation.checkpoint: {error}") from error
    if found is None or found.state != "kept":
        reason = f"was {found.state}" if found else "has no manifest.json, so it is not a whole checkpoint"
        raise InputError(f"validation.checkpoint: {uri} {reason}. A run's record lists the checkpoints that it kept.")
    return found


def _check_weights(settings: RunSettings) -> None:
    weights = settings.train.weights
    if weights is None:
        return
    if weights.startswith("hf://") or weights.endswith(".safetensors"):
        require_extra("hub", ["huggingface_hub", "safetensors"], "train.weights")
    if not weights.startswith("hf://") and not Location(uri=weights, endpoint=settings.data.endpoint).exists():
        raise InputError(f"train.weights: {weights} does not exist")


def _check_storage(storage: Location) -> None:
    probe = storage / f".probe-{uuid.uuid4().hex}"
    try:
        probe.write_bytes(b"")
        probe.delete_file()
    except InfrastructureError as error:
        reason = error.__cause__ or error
        raise InputError(f"storage.uri: {storage} cannot be written: {reason}") from error


def _plan_data(settings: RunSettings, stages: set[str], layout: Layout) -> Catalog:
    data = settings.data
    catalog = scan(data)
    if "validate" in stages:
        catalog = catalog.with_validation(data.holdout, data.seed)
    rows, needed = catalog.splits["train"].num_rows, layout.trainers * (ROWS_PER_TRAINER if "train" in stages else 1)
    if stages != {"validate"} and rows < needed:
        raise InputError(
            f"data.path: {catalog.path} has {rows} training rows, too few for {layout.trainers} trainers, "
            f"which need {needed}. Add images, or lower train.workers."
        )
    if "ingest" in stages and settings.ingest.rows_for(layout) < layout.trainers:
        raise InputError(f"ingest.rows is {settings.ingest.rows}, too few for {layout.trainers} trainers. Raise it.")
    if "train" in stages and len(catalog.classes) < 2:
        raise InputError(f"data.path: {catalog.path} has one class, {catalog.classes[0]}; training needs two or more.")
    return catalog


def _functions(settings: RunSettings, stages: set[str], checkpoint: StoredCheckpoint | None) -> dict[str, str]:
    """The user's functions that this run calls, by the setting that names each."""
    named: dict[str, str | None] = {}
    if "train" in stages or ("ingest" in stages and settings.ingest.step == "model"):
        named["train.model"] = settings.train.model
    if "train" in stages:
        named["checkpoint.fn"] = settings.checkpoint.fn
    if "validate" in stages:
        named["validation.fn"] = settings.validation.fn
    if checkpoint:
        named["the checkpoint's model"] = checkpoint.manifest.recipe.model
    if stages & {"sendrecv", "signal"}:
        named |= {f"p2p.transports[{n}]": name for n, name in enumerate(settings.p2p.transports or [])}
    return {key: name for key, name in named.items() if name and is_users(name)}
