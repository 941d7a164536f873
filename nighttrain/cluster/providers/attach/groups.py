"""Finds the groups of a running cluster, and for each a selector made of labels that its nodes already have."""

from dataclasses import dataclass
from typing import Any, Self

from nighttrain.cluster.files import ClusterFile, FileGroup
from nighttrain.cluster.files.roles import ROLE_LABEL, ROLES, assign_roles
from nighttrain.cluster.model import (
    ACCELERATOR_LABEL,
    SUBCLUSTER_LABEL,
    ClusterShape,
    Head,
    NodeGroup,
    Role,
    any_of,
    selects,
    values_of,
)
from nighttrain.errors import InputError

NODE_GROUP = "ray.io/node-group"  # set by Ray's autoscaler, on KubeRay and Anyscale too
NODE_ID = "ray.io/node-id"


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    accelerator: str | None
    labels: dict[str, str]
    is_head: bool

    @classmethod
    def of(cls, state: dict[str, Any]) -> Self:
        resources, labels = state["resources_total"], {**state["labels"], NODE_ID: state["node_id"]}
        types = [name.partition(":")[2] for name in resources if name.startswith("accelerator_type:")]
        accelerator = labels.get(ACCELERATOR_LABEL) or next(iter(types), None)
        cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        return cls(cpus, gpus, accelerator if gpus else None, labels, state["is_head_node"])


def find_groups(nodes: list[Node], file: ClusterFile | None) -> tuple[ClusterShape, list[str]]:
    """Also returns notes. A file knows how far a group can grow, which the live nodes cannot tell."""
    workers = [node for node in nodes if not node.is_head and (node.cpus or node.gpus)]
    if file and (groups := _labelled_as_in(file, workers)):
        return ClusterShape(head=file.head, groups=groups), _warn_of_stuck_groups(groups, file)
    # The head works only if it has the GPUs, or is all that there is.
    heads = [node for node in nodes if node.is_head and (not workers or (node.gpus and not _gpus(workers)))]
    live = _live_groups([*workers, *heads])
    stated = [ROLES.get(group.labels.get(ROLE_LABEL, "")) or _role_in(file, group) for group in live]
    notes = assign_roles(live, stated)
    if file:
        notes.append(
            "No label matches the running nodes to the groups in cluster.file, "
            "so only the nodes that are up now get work."
        )
    return ClusterShape(head=Head(instance_type=None), groups=[*live]), notes


def selector_of(groups: list[NodeGroup], what: str) -> dict[str, str]:
    """For Ray Data, which counts a labelled node's CPUs only if the selector names its one `ray-subcluster`."""
    subclusters = {group.labels.get(SUBCLUSTER_LABEL) for group in groups}
    if len(subclusters) > 1:
        found = ", ".join(f"{group.name} ({group.labels.get(SUBCLUSTER_LABEL, 'none')})" for group in groups)
        raise InputError(
            f"{what} would run on groups with different {SUBCLUSTER_LABEL} labels: {found}. "
            "Ray Data schedules on one value of that label only. Give these groups the same value, "
            "or keep data tasks off the trainers with ingest.placement=data-nodes."
        )
    selector = {
        key: any_of(one for group in groups for one in values_of(group.selector[key])) for key in groups[0].selector
    }
    subcluster = subclusters.pop()
    return selector | ({SUBCLUSTER_LABEL: subcluster} if subcluster else {})


def _gpus(nodes: list[Node]) -> int:
    return sum(node.gpus for node in nodes)


def _labelled_as_in(file: ClusterFile, workers: list[Node]) -> list[NodeGroup] | None:
    if file.head.runs_work:  # a running head has no group's name
        return None
    groups = [group for group in file.groups if group.max_nodes]
    known = [{**group.labels, NODE_GROUP: group.name} for group in groups]
    for key in dict.fromkeys(key for labels in known for key in labels):
        values = [labels.get(key) for labels in known]
        found = {node.labels.get(key) for node in workers}
        needed = {value for value, group in zip(values, groups, strict=True) if group.min_nodes}
        if _tells_apart(values) and (not workers or (found & {*values} and needed <= found)):
            return [
                _with_live_facts(group, {key: labels[key]}, workers)
                for group, labels in zip(groups, known, strict=True)
            ]
    return None


def _warn_of_stuck_groups(groups: list[NodeGroup], file: ClusterFile) -> list[str]:
    """Only a running node has the label NODE_GROUP, so Ray's autoscaler starts none for work that asks for it."""
    stated = {group.name: group.labels for group in file.groups}
    stuck = [group for group in groups if group.autoscales and not group.selector.keys() <= stated[group.name].keys()]
    fix = "Give each group its own value of one label, such as `group`, both in the cluster and in cluster.file."
    if empty := [group.name for group in stuck if not group.min_nodes]:
        raise InputError(
            f"The autoscaler could not start a node of {' or '.join(empty)} for this run, "
            f"because no label selects that group while it has no nodes. {fix}"
        )
    return [
        f"The group {group.name} will not grow for this run, because no label selects its new nodes. {fix}"
        for group in stuck
    ]


def _with_live_facts(group: FileGroup, selector: dict[str, str], workers: list[Node]) -> NodeGroup:
    facts: dict[str, Any] = {"selector": selector}
    if node := next((node for node in workers if selects(selector, node.labels)), None):
        facts |= {"cpus_per_node": node.cpus, "gpus_per_node": node.gpus, "labels": _own_labels(node)}
    return group.model_copy(update=facts)


def _live_groups(nodes: list[Node]) -> list[FileGroup]:
    alike: dict[tuple[Any, ...], list[Node]] = {}
    for node in nodes:
        kind = (node.labels.get(NODE_GROUP), *_own_labels(node).items(), node.cpus, node.gpus, node.accelerator)
        alike.setdefault(kind, []).append(node)
    # The group with the most GPUs comes first, and so trains unless a label says otherwise.
    members = sorted(alike.values(), key=lambda group: (-_gpus(group), _name(group[0])))
    telling = (NODE_GROUP, SUBCLUSTER_LABEL, ACCELERATOR_LABEL)
    key = next((key for key in telling if _tells_apart([group[0].labels.get(key) for group in members])), NODE_ID)
    names = [_name(group[0]) for group in members]
    return [
        FileGroup(
            name=name if names.count(name) == 1 else f"{name}-{names[:position].count(name) + 1}",
            instance_type=None,
            min_nodes=len(group),
            max_nodes=len(group),
            cpus_per_node=group[0].cpus,
            gpus_per_node=group[0].gpus,
            accelerator=group[0].accelerator,
            role="data",
            labels=_own_labels(group[0]),
            selector={key: any_of(node.labels[key] for node in group)},
        )
        for position, (name, group) in enumerate(zip(names, members, strict=True))
    ]


def _own_labels(node: Node) -> dict[str, str]:
    return {key: node.labels[key] for key in (SUBCLUSTER_LABEL, ROLE_LABEL) if key in node.labels}


def _tells_apart(values: list[str | None]) -> bool:
    return None not in values and len(set(values)) == len(values)


def _name(node: Node) -> str:
    by_resources = f"{node.gpus}x{node.accelerator or 'GPU'}" if node.gpus else f"{node.cpus}xCPU"
    return node.labels.get(NODE_GROUP) or by_resources


def _role_in(file: ClusterFile | None, live: FileGroup) -> Role | None:
    """The role of the file's groups with the same kind of GPU, if they agree."""
    alike = [
        group
        for group in (file.groups if file else [])
        if bool(group.gpus_per_node) == bool(live.gpus_per_node) and group.accelerator == live.accelerator
    ]
    return alike[0].role if len({group.role for group in alike}) == 1 else None
