"""Decides where work runs on a cluster, and refuses a shape on which it would wait for ever."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from nighttrain.cluster.model import (
    GROUP_LABEL,
    ROLES,
    SUBCLUSTER_LABEL,
    ClusterShape,
    Layout,
    NodeGroup,
    Placement,
    Role,
)
from nighttrain.errors import InputError

DATA_SELECTOR = {SUBCLUSTER_LABEL: "data"}
VALIDATION_SELECTOR = {SUBCLUSTER_LABEL: "validation"}
CLOUD_NODE_START_S = 900
CLOUD_IDLE_TIMEOUT_S = 300  # the default of Ray's autoscaler


@dataclass(frozen=True)
class Needs:
    """What a run asks of its cluster. What is None follows from the cluster's shape."""

    trainers: int | None = None
    validators: int | None = None
    train_accelerator: str | None = None
    validation_accelerator: str | None = None
    has_validation_nodes: bool = False
    data_nodes: Literal["no", "fixed", "autoscaling"] | None = None
    placement: Placement | None = None
    roles: Collection[Role] = ROLES
    """Groups of other roles are left out."""
    has_links: bool = False
    """It measures links between nodes, and so keeps the other groups if the train group is a single node."""
    has_only_jobs: bool = False


def plan_layout(shape: ClusterShape, needs: Needs, file: str, idle_timeout_s: float | None) -> Layout:
    """For a provider that gives the run all the nodes that it asks for."""
    return at_full_size(shape, place_work(shape, needs, file), needs.trainers, needs.validators, idle_timeout_s)


def place_work(shape: ClusterShape, needs: Needs, file: str) -> Placement:
    """Changes the groups' roles to suit the GPU types asked for, and drops those that get no work.

    The train group stays, since a layout is planned around it. `file` is what errors call the cluster.
    """
    if needs.train_accelerator:
        _give_role(shape, "train", needs.train_accelerator, "train.accelerator", file)
    if needs.validation_accelerator:
        _give_role(shape, "validate", needs.validation_accelerator, "validation.accelerator", file)
    if not (needs.has_links and _train_group(shape, file).max_nodes == 1):
        others = [*shape.with_role("data"), *shape.with_role("validate")[:1]]
        shape.left_out = [group for group in others if group.role not in needs.roles]
        shape.groups = [group for group in shape.groups if group.role in (*needs.roles, "train")]
    if needs.has_validation_nodes:
        _refuse_no_room_to_validate(shape, needs.validators, file)
    _refuse_too_many(needs.trainers, "train.workers", _train_group(shape, file), file)
    if "data" in needs.roles:
        return choose_placement(shape, needs.placement, file)
    return "data-nodes" if shape.with_role("data") else "anywhere"


def choose_placement(shape: ClusterShape, asked: Placement | None, file: str) -> Placement:
    has_data_nodes = any(group.cpus_per_node for group in shape.with_role("data"))
    if asked == "data-nodes" and not has_data_nodes:
        raise InputError(
            f"ingest.placement is data-nodes, but {file} has no data group with CPUs. "
            "Add a group without GPUs, or set ingest.placement=anywhere."
        )
    if not has_data_nodes and not _train_group(shape, file).cpus_per_node:
        raise InputError(f"{file} leaves Ray Data without a CPU. Give its train group CPUs, or add a data group.")
    return asked or ("data-nodes" if has_data_nodes else "anywhere")


def _train_group(shape: ClusterShape, file: str) -> NodeGroup:
    groups = shape.with_role("train")
    if not groups:
        raise InputError(f"{file} has no worker group to train on. Add one with GPUs and max_nodes of 1 or more.")
    return groups[0]


def _refuse_too_many(workers: int | None, setting: str, group: NodeGroup, file: str) -> None:
    if workers and group.gpus_per_node and workers > group.max_gpus:
        raise InputError(
            f"{setting} is {workers}, but the group {group.name} in {file} has at most {group.max_gpus} GPUs, "
            f"and each worker needs one. Set {setting} to {group.max_gpus} or fewer, or add nodes."
        )


def _refuse_no_room_to_validate(shape: ClusterShape, validators: int | None, file: str) -> None:
    group = next(iter(shape.with_role("validate")), None)
    if group is None or not group.cpus_per_node:
        raise InputError(
            f"{file} has no validation group with CPUs, and checkpoints are validated on other nodes than train. "
            "Add a group with the label `ray-subcluster: validation`, or set validation.fn=inline."
        )
    _refuse_too_many(validators, "validation.workers", group, file)


def _give_role(shape: ClusterShape, role: Role, accelerator: str, setting: str, file: str) -> None:
    """The first group with that GPU type takes the role, and the group that had it takes the other's."""
    having = [group for group in shape.groups if group.max_gpus and group.accelerator]
    fitting = [group for group in having if accelerator.upper() in _names_of(str(group.accelerator))]
    if not fitting:
        types = ", ".join(dict.fromkeys(str(group.accelerator) for group in having)) or "none"
        raise InputError(f"{setting} is {accelerator}, but {file} has no group with that GPU type. It has: {types}.")
    if role == "validate" and not (fitting := [group for group in fitting if group is not _train_group(shape, file)]):
        raise InputError(f"{setting} is {accelerator}, but in {file} only the trainers have that GPU type.")
    chosen = next((group for group in fitting if group.role == role), fitting[0])
    for group in shape.with_role(role):
        if group is not chosen:
            group.role = chosen.role if chosen.role != role else "data"
    chosen.role = role


def _names_of(accelerator: str) -> tuple[str, str]:
    return accelerator.upper(), accelerator.upper().partition("-")[0]  # an A100-80G is an A100


def at_full_size(
    shape: ClusterShape,
    placement: Placement,
    trainers: int | None,
    validators: int | None,
    idle_timeout_s: float | None,
) -> Layout:
    """Each group that gets work, as large as the shape has it."""
    train, validation = shape.with_role("train")[0], shape.with_role("validate")[:1]
    return Layout(
        head=shape.head,
        groups=_labelled([train, *shape.with_role("data"), *validation], placement),
        left_out=shape.left_out,
        trainers=trainers or train.max_gpus or train.max_nodes,
        validators=sum(validators or group.max_gpus or group.max_nodes for group in validation),
        placement=placement,
        emulated=not train.gpus_per_node,
        data_selector=DATA_SELECTOR,
        validation_selector=VALIDATION_SELECTOR,
        node_start_s=CLOUD_NODE_START_S,
        idle_timeout_s=CLOUD_IDLE_TIMEOUT_S if idle_timeout_s is None else idle_timeout_s,
    )


def _labelled(groups: list[NodeGroup], placement: Placement) -> list[NodeGroup]:
    """The groups of a cluster that we launch, with the labels that their nodes get."""
    subclusters = {"train": "data" if placement == "anywhere" else "train", "data": "data", "validate": "validation"}
    result = []
    for index, group in enumerate(groups):
        selector = {GROUP_LABEL: f"{group.role}-{index}"}  # a group's own name may not be a legal label
        labels = {**group.labels, **selector, SUBCLUSTER_LABEL: subclusters[group.role]}
        result.append(group.model_copy(update={"labels": labels, "selector": selector}))
    return result
