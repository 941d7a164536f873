"""Everything that can be known, and refused, before a cluster is paid for."""

import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow.compute as pc

from nighttrain.cluster.lifecycle import refuse_if_running
from nighttrain.cluster.model import Layout
from nighttrain.cluster.order import Order
from nighttrain.configs.cluster_plan import plan_cluster
from nighttrain.configs.loader import Request, load_settings
from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import NIGHTLY, Preset, find_preset
from nighttrain.errors import CheckError, InfrastructureError, InputError, Unreachable
from nighttrain.ingest.sizing.model import refuse_nothing_to_size
from nighttrain.ingest.sources import Catalog, DataSettings, scan
from nighttrain.p2p.availability import refuse_missing
from nighttrain.p2p.seats import choose_seats
from nighttrain.project import Project, check_project, require_extra, require_packages
from nighttrain.quiet import LOOPBACK
from nighttrain.record import RunRecord
from nighttrain.results.attempts import find_rerun
from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.settings import is_users

DATA_STAGES = {"ingest", "sizing", "train", "validate"}
ROWS_PER_TRAINER = 2  # batch norm needs as many


@dataclass(frozen=True)
class Plan:
    preset: Preset
    settings: RunSettings
    settings_file: Path | None
    stages: list[str]
    rerun: str | None
    """The id of the run that this continues."""
    order: Order
    catalog: Catalog | None
    """None if no stage reads data."""
    project: Project | None
    """None if no stage runs code from the user's folder."""
    checkpoint: StoredCheckpoint | None
    """The one to score, for a run that validates without training."""
    scheduled_for: str | None = None
    """When the run that this continues was due, if a schedule started it."""

    @property
    def layout(self) -> Layout:
        return self.order.layout

    @property
    def lifetime_s(self) -> float:
        """The longest that the cluster can be needed."""
        return sum(self.settings.deadlines.of(step) + 60 for step in ["provision", *self.stages, "judge"])


def make_plan(request: Request) -> Plan:
    """The quickest checks come first."""
    preset, settings = find_preset(request.name), load_settings(request)
    rerun = find_rerun(settings.storage.location, request.rerun, preset.name) if request.rerun else None
    if rerun:
        refuse_if_running(rerun.run_id, settings.storage.location)
    names = _stages(preset, settings, request, rerun)
    stages, order = set(names), plan_cluster(settings, preset)
    if "sizing" in stages:
        refuse_nothing_to_size(order.layout)
    if stages & {"sendrecv", "signal"}:
        _check_links(settings, order)

    checkpoint = _find_checkpoint(settings) if preset.name == "validate/checkpoint" else None
    if checkpoint and settings.data.path is None:
        settings = settings.with_data(DataSettings.model_validate(checkpoint.manifest.data))
    if "train" in stages:
        _check_weights(settings)
        for tracker in settings.tracking.trackers:
            require_extra(tracker, [tracker], f"tracking.{tracker}")
    settings.notify.url("webhook")
    settings.notify.url("ping")
    _refuse_unshared(order, _places(settings, stages, checkpoint))
    _refuse_loopback(order, settings.storage.location)
    _check_storage(settings.storage.location)
    catalog = _plan_data(settings, stages, order) if stages & DATA_STAGES else None

    folders = [request.project, *([request.settings_file.parent] if request.settings_file else [])]
    unwanted = [settings.storage.uri, settings.data.path, str(request.settings_file or "")]  # it may hold a webhook
    if settings.cluster.provider == "local":  # other clusters' nodes are asked once they are up
        require_packages(settings.code.packages)
    project = check_project(_functions(settings, stages, checkpoint), folders, unwanted)
    return Plan(
        preset,
        settings,
        request.settings_file,
        names,
        rerun.run_id if rerun else None,
        order,
        catalog,
        project,
        checkpoint,
        rerun.environment.get("scheduled_for") if rerun else None,
    )


def all_stages(preset: Preset, settings: RunSettings) -> list[str]:
    return [*preset.stages, *(settings.code.benchmarks if preset.name == NIGHTLY else [])]


def _stages(preset: Preset, settings: RunSettings, request: Request, rerun: RunRecord | None) -> list[str]:
    """The stages in the run's record. A rerun also has those of its run that it only takes over."""
    stages = all_stages(preset, settings)
    if unknown := [name for name in request.only if name not in stages]:
        raise InputError(f"{preset.name} has no stage {unknown[0]}. Its stages are {', '.join(stages)}.")
    wanted = {*request.only, *(stage.name for stage in (rerun.stages if rerun else []))} or set(stages)
    if "validate" in wanted and "train" in stages and "train" not in wanted:
        raise InputError("validate scores a run's checkpoints. Name that run with --rerun, or add the stage train.")
    return [name for name in stages if name in wanted]


def _check_links(settings: RunSettings, order: Order) -> None:
    seats = choose_seats(order.layout, settings.p2p.pairs)
    if len(seats) < 2:
        raise InputError("The p2p benchmarks need two ranks, and this cluster has room for one. Set train.workers=2.")
    refuse_missing(
        settings.p2p,
        gpus=0 if order.layout.emulated else len(seats),
        shared_host=order.is_on_this_machine or len({seat.name for seat in seats}) < len(seats),
        on_this_machine=order.is_on_this_machine,
    )


def _refuse_unshared(order: Order, places: dict[str, str | None]) -> None:
    for setting, place in places.items():
        if place and not _nodes_can_read(order, place):
            raise InputError(
                f"{setting}: {place} is on this machine, where the nodes of a cluster of several hosts cannot see it. "
                "Use s3://bucket/prefix, or list a folder that every node mounts in cluster.shared_folders."
            )


def _refuse_loopback(order: Order, storage: Location) -> None:
    is_loopback = storage.is_s3 and urlsplit(storage.endpoint or "").hostname in (LOOPBACK, "localhost")
    is_all_simulated = order.settings.provider == "aws" and "AWS_ENDPOINT_URL" in os.environ
    if is_loopback and not order.is_on_this_machine and not is_all_simulated:
        raise InputError(
            f"storage.endpoint is {storage.endpoint}, which on a node is that node. Give this machine's name."
        )


def _nodes_can_read(order: Order, place: str) -> bool:
    is_shared = any(Path(place).is_relative_to(folder) for folder in order.settings.shared_folders)
    return order.is_on_this_machine or is_shared or "://" in place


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
        is_outage = re.search(r"NETWORK_CONNECTION|TIMEOUT|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE", str(reason))
        raise (Unreachable if is_outage else InputError)(
            f"storage.uri: {storage} cannot be written: {reason}"
        ) from error


def _places(settings: RunSettings, stages: set[str], checkpoint: StoredCheckpoint | None) -> dict[str, str | None]:
    """What the nodes read or write, by the setting that names it."""
    return {
        "storage.uri": settings.storage.uri,
        "data.path": settings.data.path if stages & DATA_STAGES else None,
        "train.weights": settings.train.weights if "train" in stages else None,
        "validation.checkpoint": checkpoint.folder.uri if checkpoint else None,
    }


def _plan_data(settings: RunSettings, stages: set[str], order: Order) -> Catalog:
    data, layout = settings.data, order.layout
    catalog = scan(data, generated_in=None if order.is_on_this_machine else settings.storage.location / "generated")
    for split in catalog.splits.values() if not order.is_on_this_machine else []:  # a table may name local files
        _refuse_unshared(order, {"data.path": pc.min(split["path"]).as_py()})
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
    if "sizing" in stages and settings.ingest.node_rows_per_s and catalog.source.embedded:
        raise InputError(
            f"data.path: {catalog.path} is Parquet, whose few readers do not grow with the nodes, so sizing cannot "
            "emulate its storage. Rehearse on image files, or set ingest.node_rows_per_s=null."
        )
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
    named |= {f"code.benchmarks.{name}": fn for name, fn in settings.code.benchmarks.items() if name in stages}
    if checkpoint:
        named["the checkpoint's model"] = checkpoint.manifest.recipe.model
    if stages & {"sendrecv", "signal"}:
        named |= {f"p2p.transports[{n}]": name for n, name in enumerate(settings.p2p.transports or [])}
    return {key: name for key, name in named.items() if name and is_users(name)}
