"""Scales a cluster down to one machine, keeping its groups, their roles and whether they autoscale."""

import math

from nighttrain.cluster.layout import at_full_size
from nighttrain.cluster.model import ClusterShape, Layout, NodeGroup, Placement
from nighttrain.errors import InputError

DEFAULT_TRAINERS = 2
DEFAULT_VALIDATORS = 1
JOB_CPUS = 8
"""Logical ones. A script may start more actors than this machine has cores."""
NODE_START_S = 45
IDLE_TIMEOUT_S = 10


def rehearse(
    shape: ClusterShape,
    placement: Placement,
    trainers: int | None,
    validators: int | None,
    *,
    cores: int,
    gpus: int,
    data_nodes: int = 2,
    has_only_jobs: bool = False,
    trains: bool = True,
) -> Layout:
    train = shape.with_role("train")[0]
    validation = shape.with_role("validate")[:1]
    validators = min(validators or DEFAULT_VALIDATORS, validation[0].max_gpus or 1) if validation else 0
    # Two real GPUs train, or the only one. So do all that the validators leave over.
    if not trainers:
        fewest = 1 if gpus == 1 and train.gpus_per_node else DEFAULT_TRAINERS
        trainers = min(max(fewest, gpus - validators), train.max_gpus or DEFAULT_TRAINERS)
        nodes = math.ceil(trainers / train.gpus_per_node) if train.gpus_per_node else 1
        trainers -= trainers % nodes  # as many on each node
    if trainers > (most := max(4, cores, gpus)):
        raise InputError(
            f"train.workers is {trainers}, but a rehearsal on this machine's {cores} cores has at most {most} "
            f"logical GPUs. Set train.workers to {most} or fewer."
        )

    data = [_with_nodes(group, data_nodes) for group in shape.with_role("data")]
    train, validation = _with_gpus(train, trainers), [_with_gpus(group, validators) for group in validation]
    groups = [train, *data, *validation]
    spare = gpus - (train.max_gpus if trains else 0)
    is_real = gpus > 0 and spare >= 0
    for group in [*validation, *data] if is_real else []:
        if group.max_gpus > spare:
            group.gpus_per_node, group.accelerator = 0, None
        spare -= group.max_gpus

    def loads(group: NodeGroup) -> bool:
        return group.role == "data" or (group.role == "train" and placement == "anywhere")

    # One task slot more than there are cores keeps every core busy while Ray hands out the next task.
    slots_per_node = math.ceil((cores + 1) / sum(group.max_nodes for group in groups if loads(group)))
    for group in groups:
        wanted = slots_per_node if loads(group) else max(1, cores // 2)
        if has_only_jobs:
            wanted = max(wanted, JOB_CPUS)
        group.cpus_per_node = min(wanted, group.cpus_per_node or 0)

    layout = at_full_size(ClusterShape(head=shape.head, groups=groups), placement, trainers, validators, IDLE_TIMEOUT_S)
    layout.emulated |= not is_real
    layout.node_start_s = NODE_START_S
    return layout


def _with_nodes(group: NodeGroup, most: int) -> NodeGroup:
    max_nodes = min(group.max_nodes, most)
    min_nodes = min(group.min_nodes, max_nodes - 1 if group.autoscales and max_nodes > 1 else max_nodes)
    return group.model_copy(update={"min_nodes": min_nodes, "max_nodes": max_nodes})


def _with_gpus(group: NodeGroup, gpus: int) -> NodeGroup:
    if not group.gpus_per_node:
        return _with_nodes(group, 1)
    nodes = math.ceil(gpus / group.gpus_per_node)
    return _with_nodes(group, nodes).model_copy(update={"gpus_per_node": math.ceil(gpus / nodes)})
