"""Everything that can be known, and refused, before a cluster is paid for."""

import os
import re
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from nighttrain.cluster.model import Layout
from nighttrain.cluster.plan import ClusterPlan, refuse_unshared
from nighttrain.cluster.provision import refuse_if_running
from nighttrain.configs.cluster_plan import plan_cluster, refuse_another_shape, refuse_unasked_emulation
from nighttrain.configs.data_plan import plan_data
from nighttrain.configs.loader import SETTINGS_FILE, Request
from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import NIGHTLY, Preset
from nighttrain.configs.train_plan import check_ranking, check_weights, find_checkpoint, user_functions
from nighttrain.errors import InfrastructureError, InputError, Unreachable
from nighttrain.home import home, make_home_private
from nighttrain.ingest.sizing.model import refuse_nothing_to_size
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.p2p.placement import check_links
from nighttrain.project import Project, check_project, code_digests, require_extra, require_packages
from nighttrain.quiet import LOOPBACK
from nighttrain.record import RunRecord
from nighttrain.results.attempts import find_rerun
from nighttrain.results.metric_names import refuse_unknown_limits
from nighttrain.stages import STAGES, Stage
from nighttrain.stages.benchmark import own_benchmark
from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.settings import is_users

DATA_STAGES = {"ingest", "sizing", "train", "validate"}
LEAST_FREE_BYTES = 16 << 20


@dataclass(frozen=True)
class Plan:
    preset: Preset
    settings: RunSettings
    settings_file: Path | None
    stages: list[str]
    rerun: str | None
    """The id of the run that this continues."""
    cluster: ClusterPlan
    catalog: Catalog | None
    """None if no stage reads data."""
    project: Project | None
    """None if no stage runs code from the user's folder."""
    code_digests: dict[str, str]
    """For each of the user's functions, as `module:function`, a digest of the code that it runs."""
    checkpoint: StoredCheckpoint | None
    """The one to score, for a run that validates without training."""
    scheduled_for: str | None = None
    """When the run that this continues was due, if a schedule started it."""

    @property
    def layout(self) -> Layout:
        return self.cluster.layout

    @property
    def lifetime_s(self) -> float:
        """The longest that the cluster can be needed."""
        return sum(self.settings.deadlines.of(step) + 60 for step in ["provision", *self.stages, "judge"])


def make_plan(request: Request, preset: Preset | None = None) -> Plan:
    """The quickest checks come first."""
    preset, settings = preset or request.preset, request.settings
    _check_home()
    rerun = find_rerun(settings.storage.location, request.rerun, preset.name) if request.rerun else None
    if rerun:
        refuse_if_running(rerun.run_id, settings.storage.location)
    names = _stages(preset, settings, request, rerun)
    if not settings.code.benchmarks:
        refuse_unknown_limits(settings.alerts, names, preset.name == NIGHTLY, is_users(settings.validation.fn))
    stages, cluster_plan = set(names), plan_cluster(settings, preset)
    refuse_another_shape(cluster_plan.layout, preset, request)
    if "sizing" in stages:
        refuse_nothing_to_size(cluster_plan.layout)
    if stages & {"sendrecv", "signal"}:
        check_links(cluster_plan.layout, settings.p2p, cluster_plan.is_on_this_machine)

    checkpoint = find_checkpoint(settings) if preset.name == "validate/checkpoint" else None
    if checkpoint and settings.data.path is None:
        settings = settings.with_data(DataSettings.model_validate(checkpoint.manifest.data))
    if "train" in stages:
        check_ranking(settings)
        for tracker in settings.tracking.trackers:
            require_extra(tracker, [tracker], f"tracking.{tracker}")
    settings.notify.url("webhook")
    settings.notify.url("ping")
    refuse_unshared(cluster_plan, _places(settings, stages, checkpoint))
    _refuse_loopback(cluster_plan, settings.storage.location)
    _check_writable("storage.uri", settings.storage.location)
    refuse_unasked_emulation(cluster_plan.layout, settings, preset)
    may_read_data = stages & DATA_STAGES or (request.own_stages is not None and settings.data.path)
    catalog = (
        plan_data(settings, stages, cluster_plan, checkpoint.manifest if checkpoint else None)
        if may_read_data
        else None
    )

    folders = [request.project, *([request.settings_file.parent] if request.settings_file else [])]
    if settings.cluster.is_rehearsal:  # other clusters' nodes are asked once they are up
        require_packages(settings.code.packages)
    functions = user_functions(settings, stages, checkpoint)
    project = check_project(functions, folders, _not_for_the_nodes(request, settings))
    if "train" in stages and catalog:
        check_weights(settings, len(catalog.classes), project.folder if project else request.project)
    return Plan(
        preset,
        settings,
        request.settings_file,
        names,
        rerun.run_id if rerun else None,
        cluster_plan,
        catalog,
        project,
        code_digests(functions.values(), project, settings.validation.fn),
        checkpoint,
        rerun.environment.get("scheduled_for") if rerun else None,
    )


def all_stages(preset: Preset, settings: RunSettings) -> dict[str, Stage]:
    """By name, in the order in which they run."""
    benchmarks = {name: own_benchmark(name, function) for name, function in settings.code.benchmarks.items()}
    known = STAGES | benchmarks
    if unknown := [name for name in preset.stages if name not in known]:
        raise InputError(f"There is no stage {unknown[0]}. A benchmark of your own belongs in code.benchmarks.")
    stages = {name: known[preset.variants.get(name, name)] for name in preset.stages}
    return stages | benchmarks if preset.name == NIGHTLY else stages


def _stages(preset: Preset, settings: RunSettings, request: Request, rerun: RunRecord | None) -> list[str]:
    """The stages in the run's record. A rerun also has those of its run that it only takes over."""
    stages = all_stages(preset, settings)
    if unknown := [name for name in request.only if name not in stages]:
        raise InputError(f"{preset.name} has no stage {unknown[0]}. Its stages are {', '.join(stages)}.")
    if request.own_stages is not None:
        return list(stages)
    wanted = {*request.only, *(stage.name for stage in (rerun.stages if rerun else []))} or set(stages)
    if "train" in wanted:  # its checkpoints are validated while it runs, and validate says how that went
        wanted.add("validate")
    if "validate" in wanted and "train" in stages and "train" not in wanted:
        raise InputError("validate scores a run's checkpoints. Name that run with --rerun, or add the stage train.")
    return [name for name in stages if name in wanted]


def _not_for_the_nodes(request: Request, settings: RunSettings) -> dict[Path, str]:
    reasons: dict[Path | str | None, str] = {
        home(): "NIGHTTRAIN_HOME",
        settings.storage.uri: "storage",
        settings.data.path: "data",
        request.project / SETTINGS_FILE: "settings",  # they may hold a webhook
        request.settings_file: "settings",
    }
    return {Path(place): reason for place, reason in reasons.items() if place}


def _refuse_loopback(cluster_plan: ClusterPlan, storage: Location) -> None:
    is_loopback = storage.is_s3 and urlsplit(storage.endpoint or "").hostname in (LOOPBACK, "localhost")
    if is_loopback and not cluster_plan.is_on_this_machine and not cluster_plan.is_simulated:
        raise InputError(
            f"storage.endpoint is {storage.endpoint}, which on a node is that node. Give this machine's name."
        )


def _check_home() -> None:
    try:
        make_home_private()
    except OSError as error:
        raise InputError(f"NIGHTTRAIN_HOME: {home()} cannot be written: {error.strerror}") from None
    _check_writable("NIGHTTRAIN_HOME", Location(uri=str(home())))


def _check_writable(setting: str, place: Location) -> None:
    probe = place / f".probe-{uuid.uuid4().hex}"
    try:
        probe.write_bytes(os.urandom(8192))  # an empty file fits on a full disk, and under any quota
        probe.delete_file()
    except InfrastructureError as error:
        reason = error.__cause__ or error
        is_outage = re.search(r"NETWORK_CONNECTION|TIMEOUT|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE", str(reason))
        raise (Unreachable if is_outage else InputError)(f"{setting}: {place} cannot be written: {reason}") from error
    # A mounted bucket may report no size at all.
    if not place.is_s3 and (disk := shutil.disk_usage(place.path)).total and disk.free < LEAST_FREE_BYTES:
        raise InputError(
            f"{setting}: the disk of {place} is full: {disk.free >> 20} MiB are free, and a run needs at least "
            f"{LEAST_FREE_BYTES >> 20} MiB. Make room, or choose another folder."
        )


def _places(settings: RunSettings, stages: set[str], checkpoint: StoredCheckpoint | None) -> dict[str, str | None]:
    """What the nodes read or write, by the setting that names it."""
    return {
        "storage.uri": settings.storage.uri,
        "data.path": settings.data.path if stages & DATA_STAGES else None,
        "train.weights": settings.train.weights if "train" in stages else None,
        "validation.checkpoint": checkpoint.folder.uri if checkpoint else None,
    }
