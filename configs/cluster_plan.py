"""From the settings and the cluster file to the cluster that a run asks for, or to the reason why it cannot."""

from nighttrain.cluster import layout as rules
from nighttrain.cluster import machine
from nighttrain.cluster.files import ClusterFile, read_cluster_file, refuse_unknown_resources
from nighttrain.cluster.model import ClusterShape, Layout, Placement
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers.attach.planning import as_found, survey
from nighttrain.cluster.providers.aws.planning import ask_instance_types, check_launch
from nighttrain.cluster.providers.local.rehearsal import rehearse
from nighttrain.cluster.settings import SHIPPED_CLUSTERS
from nighttrain.configs.loader import Request, is_from_top_level
from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import Preset, cluster_path, presets
from nighttrain.errors import InputError
from nighttrain.results.history import History


def plan_cluster(settings: RunSettings, preset: Preset) -> ClusterPlan:
    return {"local": _rehearsed, "aws": _launched, "attach": _attached}[settings.cluster.provider](settings, preset)


def refuse_unasked_emulation(layout: Layout, settings: RunSettings, preset: Preset) -> None:
    """Emulated figures have a history of their own, so falling back to them would hide every open alert."""
    if not layout.emulated or settings.cluster.logical_gpus:
        return
    history = History(settings.storage.location)
    for record in history.records(history.runs(preset.name)):
        was_asked_for = (record.settings.get("cluster") or {}).get("logical_gpus")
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


def _rehearsed(settings: RunSettings, preset: Preset) -> ClusterPlan:
    cluster, file = settings.cluster, _read_file(settings)
    shape = _used_by(preset, file)
    layout = rehearse(
        shape,
        _check_shape(shape, settings, preset, f"the cluster file {cluster.file}"),
        settings.train.workers,
        settings.validation.workers,
        cores=machine.cores(),
        gpus=0 if cluster.logical_gpus else len(machine.gpu_ids()),
        data_nodes=cluster.rehearsal_data_nodes,
    )
    return ClusterPlan(cluster, layout, file, is_on_this_machine=True, notes=file.notes)


def _launched(settings: RunSettings, preset: Preset) -> ClusterPlan:
    file, name = _read_file(settings), f"the cluster file {settings.cluster.file}"
    layout = _full_size(_used_by(preset, file), settings, preset, name, file.idle_timeout_s)
    place = check_launch(settings.aws, file, layout)
    return ClusterPlan(settings.cluster, layout, file, settings.aws, settings.code.packages, place, notes=file.notes)


def _attached(settings: RunSettings, preset: Preset) -> ClusterPlan:
    cluster, address = settings.cluster, str(settings.cluster.address)
    # A shipped file describes nobody's running cluster.
    file = None if cluster.file in SHIPPED_CLUSTERS else _read_file(settings)
    shape, notes, is_here = survey(address, file)
    if cluster.file == "gpu-only" or preset.data_nodes == "no":
        shape = _without_data_nodes(shape)
    if preset.data_nodes == "autoscaling" and not any(group.autoscales for group in shape.with_role("data")):
        raise InputError(
            f"No data group at {address} is known to autoscale. "
            "Set cluster.file to a file that says how far each group can grow."
        )
    layout = _full_size(shape, settings, preset, f"the cluster at {address}", file.idle_timeout_s if file else None)
    is_logical = cluster.logical_gpus or (is_here and not machine.gpu_ids())
    if layout.emulated and not (is_logical or is_here or (file and not any(group.max_gpus for group in file.groups))):
        raise InputError(
            f"No GPU node is up at {address}. If its group scales from zero, give cluster.file. "
            "To train on CPUs, set cluster.logical_gpus=true."
        )
    return ClusterPlan(
        cluster,
        as_found(layout, shape, is_logical),
        file,
        packages=settings.code.packages,
        place={"address": address, "python": cluster.python},
        is_on_this_machine=is_here,
        notes=notes,
    )


def _read_file(settings: RunSettings) -> ClusterFile:
    path, known = cluster_path(settings.cluster.file), settings.cluster.instance_types
    file = read_cluster_file(path, known)
    unknown = [group.instance_type for group in file.groups if None in (group.cpus_per_node, group.gpus_per_node)]
    if settings.cluster.provider == "aws" and (names := list(filter(None, unknown))):
        file = read_cluster_file(path, ask_instance_types(names, settings.aws, file) | known)
    refuse_unknown_resources(file, path)
    return file


def _used_by(preset: Preset, shape: ClusterShape) -> ClusterShape:
    return _without_data_nodes(shape) if preset.data_nodes == "no" else shape


def _without_data_nodes(shape: ClusterShape) -> ClusterShape:
    return ClusterShape(head=shape.head, groups=[group for group in shape.groups if group.role != "data"])


def _full_size(shape: ClusterShape, settings: RunSettings, preset: Preset, name: str, idle_s: float | None) -> Layout:
    placement = _check_shape(shape, settings, preset, name)
    return rules.at_full_size(shape, placement, settings.train.workers, settings.validation.workers, idle_s)


def _check_shape(shape: ClusterShape, settings: RunSettings, preset: Preset, name: str) -> Placement:
    train, validation = settings.train, settings.validation
    is_inline = validation.fn == "inline" and preset.name != "train/compare"
    if train.accelerator:
        rules.give_role(shape, "train", train.accelerator, "train.accelerator", name)
    may_validate = "validate" in preset.stages or preset.name not in presets()  # a flow of the user's may, later
    if validation.accelerator and may_validate and not is_inline:
        rules.give_role(shape, "validate", validation.accelerator, "validation.accelerator", name)
    if "validate" in preset.stages and not is_inline:
        rules.refuse_no_room_to_validate(shape, validation.workers, name)
    if is_inline and preset.name == "validate/checkpoint":
        raise InputError("validation.fn is inline, which needs a training to run in. Set validation.fn=map_batches.")
    rules.refuse_too_many_trainers(shape, train.workers, name)
    return rules.choose_placement(shape, settings.ingest.placement, name)
