"""Everything that can be known, and refused, before a cluster is paid for."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pyarrow.compute as pc

from nighttrain.cluster.jobs.project import Code, Project, check_project, code_digests
from nighttrain.cluster.loopback import LOOPBACK
from nighttrain.cluster.model import Layout
from nighttrain.cluster.plan import ClusterPlan, refuse_unshared
from nighttrain.cluster.provision import refuse_if_running
from nighttrain.cluster.requirements import require_extra
from nighttrain.common.home import home, make_home_private
from nighttrain.common.settings import is_users
from nighttrain.common.text import did_you_mean
from nighttrain.configs.cluster_plan import plan_cluster, refuse_another_shape, refuse_unasked_emulation
from nighttrain.configs.loader import SETTINGS_FILE, Request, is_from_top_level, texts_in_file
from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import COMPARISON, NIGHTLY, Preset, cluster_path
from nighttrain.configs.stage_list import all_stages, own_stages
from nighttrain.errors import InfrastructureError, InputError, Unreachable
from nighttrain.ingest.sources import Catalog, scan
from nighttrain.ingest.sources.tar_shards import IndexStore
from nighttrain.ingest.text.corpus import Corpus, checked, is_text, list_text
from nighttrain.ingest.text.generated import generate
from nighttrain.record import RunRecord
from nighttrain.results.history import History
from nighttrain.stages import METRICS, Stage
from nighttrain.stages.stage import Inputs
from nighttrain.storage import Location, is_outage

LEAST_FREE_BYTES = 16 << 20
SHARD_INDEXES = "shard-indexes"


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
    """None if no stage reads images."""
    project: Project | None
    """None if no stage runs code from the user's folder."""
    code_digests: dict[str, str]
    """A digest of the code that each of the user's functions runs, by `module:function`; or job, by its setting."""
    scheduled_for: str | None = None
    """When the run that this continues was due, if a schedule started it."""
    storage_note: str = ""
    corpus: Corpus | None = None
    """None if no stage reads text."""

    @property
    def layout(self) -> Layout:
        return self.cluster.layout

    @property
    def indexing(self) -> tuple[str, dict[str, Any]] | None:
        """The function and the arguments of the job that has to run before any stage can read the data."""
        if not self.catalog or not self.catalog.pending:
            return None
        arguments = {"shards": self.catalog.pending, "folder": self.settings.storage.location / SHARD_INDEXES}
        return "nighttrain.ingest.indexing:index", arguments

    @property
    def lifetime_s(self) -> float:
        """The longest that the cluster can be needed."""
        steps = ["provision", *self.stages, "judge"]
        return self.cluster.queue_s + sum(self.settings.deadline_of(step, self.stages) + 60 for step in steps)


def make_plan(request: Request, preset: Preset | None = None) -> Plan:
    """The quickest checks come first."""
    preset, settings = preset or request.preset, request.settings
    if preset.name == COMPARISON:
        raise InputError(
            f"{COMPARISON} runs another deployment by turns. Name that one: nighttrain ab nightly --a main"
        )
    _check_home()
    rerun = History(request.results).find(request.rerun) if request.rerun else None
    if rerun:
        if rerun.name != preset.name:
            raise InputError(f"rerun: {rerun.run_id} is a run of {rerun.name}, not of {preset.name}")
        refuse_if_running(rerun.run_id, settings.storage.location)
    stages = _stages(preset, settings, request, rerun)
    _refuse_unknown_limits(request, preset, stages)
    cluster_plan = plan_cluster(settings, preset, stages)
    refuse_another_shape(cluster_plan.layout, preset, request)
    for stage in stages.values():
        stage.check(settings, cluster_plan)
        settings = settings.model_copy(update=stage.defaults(settings, cluster_plan))
    settings = _with_reference(settings.with_data(settings.data), preset)
    if request.is_in_history:
        settings.notify.url("webhook")
        settings.notify.url("ping")
    refuse_unshared(cluster_plan, {"storage.uri": settings.storage.uri})
    _refuse_loopback(cluster_plan, settings.storage.location)
    _check_writable("storage.uri", settings.storage.location)
    refuse_unasked_emulation(cluster_plan.layout, settings, preset)
    splits = _splits(stages.values(), settings, "images")
    may_read_images = request.own_stages is not None and settings.data.path and settings.train.workload == "image"
    catalog = _catalog(settings, splits, cluster_plan) if splits or may_read_images else None
    corpus = _corpus(settings, cluster_plan) if _splits(stages.values(), settings, "text") else None

    folders = [request.project, *([request.settings_file.parent] if request.settings_file else [])]
    named = [pair for stage in stages.values() for pair in stage.user_code(settings).items()]
    functions = {setting: function for setting, function in named if function and is_users(function)}
    commands = {f"jobs.{name}.run": stage.job.run for name, stage in stages.items() if stage.job}
    code = Code(functions, commands, settings.code.include, cluster_plan.python)
    project = check_project(code, [*map(request.code_path, folders)], _not_for_the_nodes(request, settings))
    plan = Plan(
        preset,
        settings,
        request.settings_file,
        list(stages),
        rerun.run_id if rerun else None,
        cluster_plan,
        catalog,
        project,
        code_digests(code, project, settings.validation.fn),
        rerun.environment.get("scheduled_for") if rerun else None,
        _about_versioning(settings.storage.location),
        corpus,
    )
    return _checked_against_data(plan, request)


def _with_reference(settings: RunSettings, preset: Preset) -> RunSettings:
    """Few trainings use our tuned loader, so a Ray that slows ordinary pipelines would go unseen."""
    if preset.name != NIGHTLY or settings.ingest.reference_share is not None:
        return settings
    share = 0.125 if settings.cluster.is_rehearsal else 1.0
    return settings.model_copy(update={"ingest": settings.ingest.model_copy(update={"reference_share": share})})


def with_indexed_shards(plan: Plan, request: Request) -> Plan:
    """The plan with all of its rows and classes, once the pending shards have been indexed."""
    stages = all_stages(plan.preset, plan.settings)
    splits = _splits([stages[name] for name in plan.stages], plan.settings, "images")
    catalog = _catalog(plan.settings, splits, plan.cluster)
    if catalog.pending:
        raise InfrastructureError(f"{catalog.pending[0].file} was written while the shards were being indexed")
    return _checked_against_data(replace(plan, catalog=catalog), request)


def _checked_against_data(plan: Plan, request: Request) -> Plan:
    settings, folder = plan.settings, plan.project.folder if plan.project else request.code_path(request.project)
    inputs = Inputs(plan.catalog, plan.corpus, plan.cluster, folder, settings.deadlines.check_s)
    for stage in map(all_stages(plan.preset, settings).__getitem__, plan.stages):
        stage.check_inputs(settings, inputs)
        if not plan.indexing:
            settings = settings.model_copy(update=stage.defaults_for_data(settings, inputs))
    return replace(plan, settings=settings)


def _stages(preset: Preset, settings: RunSettings, request: Request, rerun: RunRecord | None) -> dict[str, Stage]:
    """The stages in the run's record. A rerun also has those of its run that it only takes over."""
    stages = all_stages(preset, settings)
    if unknown := [name for name in request.only if name not in stages]:
        raise InputError(f"{preset.name} has no stage {unknown[0]}. Its stages are {', '.join(stages)}.")
    if request.own_stages is not None:
        return stages
    wanted = {*request.only, *(stage.name for stage in (rerun.stages if rerun else []))} or set(stages)
    wanted |= {follower for name in wanted & stages.keys() for follower in stages[name].followed_by}
    chosen = {name: stage for name, stage in stages.items() if name in wanted}
    for name, stage in chosen.items():
        if missing := [need for need in stage.needs if need not in chosen]:
            raise InputError(
                f"{name} needs the result of {missing[0]}. Name a run that has it with --rerun, or add that stage."
            )
    return chosen


def _refuse_unknown_limits(request: Request, preset: Preset, stages: dict[str, Stage]) -> None:
    """The user's own code may return any name. The judge sees to the limits that may be meant for it."""
    settings = request.settings
    if settings.code.benchmarks and (preset.name == NIGHTLY or request.own_stages is not None):
        return
    has_benchmarks = settings.code.benchmarks or texts_in_file(request, ["code.benchmarks"])
    has_jobs_elsewhere = preset.name != NIGHTLY and texts_in_file(request, ["jobs"])
    if (has_benchmarks or has_jobs_elsewhere) and is_from_top_level(request, "alerts.limits"):
        return
    known = {*METRICS.stage_of, *(name for stage in own_stages(settings).values() for name in stage.metrics)}
    may_have_own_scores = (
        is_users(settings.validation.fn) or is_users(settings.train.workload) or "validate" not in stages
    )
    for limit in settings.alerts.limits:
        name = limit.metric
        if name not in known and not (may_have_own_scores and name.startswith("validation.")):
            raise InputError(f"alerts.limits: no stage measures {name}.{did_you_mean(name, known)}")


def _splits(stages: Iterable[Stage], settings: RunSettings, kind: str) -> set[str]:
    return {split for stage in stages if stage.reads(settings) == kind for split in stage.splits}


def _generated_in(settings: RunSettings, cluster: ClusterPlan) -> Location | None:
    return None if cluster.is_on_this_machine else settings.storage.location / "generated"


def _corpus(settings: RunSettings, cluster: ClusterPlan) -> Corpus:
    data, setting = settings.data, "data.text" if settings.data.text else "data.path"
    refuse_unshared(cluster, {setting: data.text_path, "data.tokenizer": data.tokenizer})
    if data.tokenizer:
        require_extra("text", ["tokenizers"], "data.tokenizer")
    if data.text_path is None:
        root = _generated_in(settings, cluster) or Location(uri=str(home() / "generated"))
        return generate(data.generated_text_bytes, data.seed, root)
    try:
        return checked(list_text(data), data)
    except InputError as error:
        advice = "" if data.text or is_text(data) else " If it holds images, name the text in data.text."
        raise type(error)(f"{setting}: {str(error).removeprefix('data.path: ')}{advice}") from error


def _catalog(settings: RunSettings, splits: set[str], cluster: ClusterPlan) -> Catalog:
    data = settings.data
    refuse_unshared(cluster, {"data.path": data.path})
    try:
        catalog = scan(data, _generated_in(settings, cluster), IndexStore(settings.storage.location / SHARD_INDEXES))
    except InputError as error:
        if is_text(data):
            raise InputError(
                f"data.path looks like text. For lm, name it in data.text instead. As images: {error}"
            ) from error
        raise
    for split in catalog.splits.values() if not cluster.is_on_this_machine else []:  # a table may name local files
        refuse_unshared(cluster, {"data.path": pc.min(split["path"]).as_py()})
    if "train" in splits and "train" not in catalog.splits:
        raise InputError(
            f"data.path: {catalog.path} has no train split, only {' and '.join(catalog.splits)}. "
            "Say what to train on with data.train, and what to validate on with data.val."
        )
    return catalog.with_validation(data.holdout, data.seed) if "val" in splits and not catalog.pending else catalog


def _not_for_the_nodes(request: Request, settings: RunSettings) -> dict[Path, str]:
    reasons: dict[Path | str | None, str] = {
        home(): "NIGHTTRAIN_HOME",
        settings.storage.uri: "storage",
        settings.data.path: "data",
        settings.data.text: "data",
        cluster_path(settings.cluster.file): "settings",  # it may hold a Secret
        request.project / SETTINGS_FILE: "settings",  # they may hold a webhook
        request.settings_file: "settings",
    }
    places = {Path(place): reason for place, reason in reasons.items() if place}
    return places | {request.code_path(place): reason for place, reason in places.items()}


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
        kind = Unreachable if is_outage(reason) else InputError
        raise kind(f"{setting}: {place} cannot be written: {reason}") from error
    # A mounted bucket may report no size at all.
    if not place.is_s3 and (disk := shutil.disk_usage(place.path)).total and disk.free < LEAST_FREE_BYTES:
        raise InputError(
            f"{setting}: the disk of {place} is full: {disk.free >> 20} MiB are free, and a run needs at least "
            f"{LEAST_FREE_BYTES >> 20} MiB. Make room, or choose another folder."
        )


def _about_versioning(storage: Location) -> str:
    """A write's answer shows whether the bucket keeps versions, without the permission to ask."""
    if not storage.is_s3:
        return ""
    from nighttrain.common import s3

    probe, version = storage / f".probe-{uuid.uuid4().hex}", None
    with contextlib.suppress(*s3.ERRORS):
        client = storage.s3_client
        version = client.put_object(Bucket=probe.bucket, Key=probe.key).get("VersionId")
        client.delete_object(Bucket=probe.bucket, Key=probe.key)
        rules = client.get_bucket_lifecycle_configuration(Bucket=probe.bucket)["Rules"] if version else []
        for rule in (one for one in rules if one["Status"] == "Enabled" and "NoncurrentVersionExpiration" in one):
            applies_to = rule.get("Filter", rule)
            if not applies_to.keys() & {"Tag", "And"} and probe.key.startswith(applies_to.get("Prefix", "")):
                return ""
    if version in (None, "null"):
        return ""
    return (
        f"The bucket {storage.bucket} keeps old versions, so pruning checkpoints frees nothing unless a lifecycle rule "
        "has NoncurrentVersionExpiration for this prefix. nighttrain could not find one."
    )
