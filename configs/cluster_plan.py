"""From the settings and the cluster file to the cluster that a run asks for, or to the reason why it cannot."""

from dataclasses import replace

from nighttrain.cluster.layout import Needs
from nighttrain.cluster.model import ROLES, Layout
from nighttrain.cluster.plan import ClusterPlan, ClusterRequest
from nighttrain.cluster.providers import provider_named
from nighttrain.cluster.requirements import requirements_of
from nighttrain.configs.loader import Request, is_from_top_level
from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import Preset, cluster_path, presets
from nighttrain.configs.stage_list import all_stages
from nighttrain.errors import InputError
from nighttrain.results.history import History
from nighttrain.results.series import setting
from nighttrain.stages import STAGES, Stage


def plan_cluster(settings: RunSettings, preset: Preset, stages: dict[str, Stage] | None = None) -> ClusterPlan:
    """`stages` are those of a run that leaves some out."""
    cluster = settings.cluster
    if stages is None or cluster.is_rehearsal:  # a rehearsal's groups share the machine, so their sizes would change
        stages = all_stages(preset, settings)
    options, needs = getattr(settings, cluster.provider, None), _needs(settings, preset, stages)
    extras = {extra for stage in stages.values() for extra in stage.extras(settings) if not cluster.is_rehearsal}
    packages = [*settings.code.packages, *(one for extra in sorted(extras) for one in requirements_of(extra))]
    request = ClusterRequest(cluster, options, cluster_path(cluster.file), needs, packages, settings.deadlines.queue_s)
    plan = provider_named(cluster.provider).plan(request)
    return replace(plan, layout=plan.layout.for_roles(needs.roles))


def refuse_unasked_emulation(layout: Layout, settings: RunSettings, preset: Preset) -> None:
    """Emulated figures have a history of their own, so falling back to them would hide every open alert."""
    if not layout.emulated or settings.cluster.logical_gpus:
        return
    history = History(settings.storage.location)
    for record in history.records(history.runs(preset.name)):
        was_asked_for = setting(record, "cluster.logical_gpus")
        if not record.cluster or (record.emulated and was_asked_for):  # a refused run has no cluster
            continue
        if record.emulated:
            return
        raise InputError(
            f"{preset.name} ran on real GPUs in run {record.run_id}, and this run would only emulate them, since it "
            "finds too few. Check nvidia-smi, CUDA_VISIBLE_DEVICES, cluster.provider and cluster.file; "
            "or set cluster.logical_gpus=true to ask for emulation."
        )


def refuse_another_shape(layout: Layout, preset: Preset, request: Request) -> None:
    """A cluster file meant for all deployments may lack the shape that one of them is named after."""
    groups = layout.with_role("data")
    found = "autoscaling" if any(group.autoscales for group in groups) else "fixed" if groups else "no"
    if preset.data_nodes not in (None, found) and is_from_top_level(request, "cluster.file"):
        raise InputError(
            f"{preset.name} measures {preset.data_nodes} data nodes, but the cluster.file at the top level of "
            f"{request.settings_file} has {found} data nodes. Set cluster.file in the section {preset.name}: "
            f"to the file that it is to measure, or to {preset.defaults['cluster.file']} for nighttrain's own."
        )


def _needs(settings: RunSettings, preset: Preset, stages: dict[str, Stage]) -> Needs:
    train, validation = settings.train, settings.validation
    is_users_flow = preset is not presets().get(preset.name)  # it may call any stage, later
    roles = {role for stage in stages.values() for role in stage.roles(settings)}
    has_validation_nodes = "validate" in stages and "validate" in stages["validate"].roles(settings)
    may_have_them = has_validation_nodes or (is_users_flow and "validate" in STAGES["validate"].roles(settings))
    return Needs(
        trainers=train.workers,
        validators=validation.workers,
        train_accelerator=train.accelerator,
        validation_accelerator=validation.accelerator if may_have_them else None,
        has_validation_nodes=has_validation_nodes,
        data_nodes=preset.data_nodes,
        placement=settings.ingest.placement,
        roles=ROLES if is_users_flow else roles,
        has_links=any(stage.measures_links for stage in stages.values()),
        has_only_jobs=not is_users_flow and all(stage.job for stage in stages.values()),
    )
