"""What every format says of a kind of node in much the same way: resources, labels and how many."""

import re

from nighttrain.cluster.files.model import FileGroup, FileHead
from nighttrain.cluster.files.pods import known_type
from nighttrain.cluster.files.roles import ROLE_LABEL, ROLES, assign_roles
from nighttrain.cluster.files.section import Section
from nighttrain.cluster.model import SUBCLUSTER_LABEL, Role

IDLE_HEAD = "The head has a GPU, which will be idle because work runs only on worker groups."
_ACCELERATOR_RESOURCE = "accelerator_type:"
_OTHER_ACCELERATORS = ("TPU", "neuron_cores", "HPU", "NPU")


def new_node(section: Section, instance_type: str | None) -> FileGroup:
    """A kind of node as its instance type makes it. Its name, number and role are yet to be given."""
    labels = _labels(section.section("labels"))
    known = known_type(instance_type, section) if instance_type else None
    return FileGroup(
        name="",
        instance_type=instance_type,
        min_nodes=0,
        max_nodes=0,
        cpus_per_node=known.cpus if known else None,
        gpus_per_node=known.gpus if known else None,
        accelerator=known.accelerator if known else None,
        role="data",
        labels=labels,
        selector=labels,
    )


def as_head(node: FileGroup, section: Section) -> FileHead:
    if node.gpus_per_node:
        section.note(IDLE_HEAD)
    return FileHead(instance_type=node.instance_type, node_config=node.node_config)


def read_roles(groups: list[FileGroup], sections: list[Section], top: Section) -> None:
    top.context.notes += assign_roles(groups, [_stated_role(section) for section in sections])
    for group in groups:
        for kind in filter(group.custom_resources.get, _OTHER_ACCELERATORS):
            top.note(
                f"The {kind} accelerators of {group.name} get no work, because only CPUs and NVIDIA GPUs are supported."
            )


def override_resources(node: FileGroup, resources: Section) -> None:
    """Ray's `{CPU: 0, MOCK_GPU: 4}`, or legacy Anyscale's `{cpu: 0, custom_resources: {MOCK_GPU: 4}}`."""
    for key in filter(resources.has, resources.content):
        if key == "custom_resources":
            override_resources(node, resources.section(key))
        elif key.upper() == "CPU":
            node.cpus_per_node = _whole(resources, key)
        elif key.upper() == "GPU":
            node.gpus_per_node = _whole(resources, key)
        elif slip := re.fullmatch(r"(?:num[-_])?([CG]PU)s?", key, re.IGNORECASE):
            raise resources.error(key, ", but Ray has no such resource", f"Rename it to {slip[1].upper()}")
        elif key.lower().startswith(_ACCELERATOR_RESOURCE):
            node.accelerator = key[len(_ACCELERATOR_RESOURCE) :]
        elif key in ("memory", "object_store_memory"):
            resources.context.ignored_keys.append(resources.dotted(key))
        else:
            node.custom_resources[key] = resources.amount(key) or 0
    if node.instance_type is None and node.cpus_per_node is not None:
        node.gpus_per_node = node.gpus_per_node or 0  # with no instance type, the file has said all there is
    if node.gpus_per_node == 0:
        node.accelerator = None


def node_range(section: Section, min_key: str, max_key: str, default_max: int) -> tuple[int, int]:
    least, most = section.count(min_key) or 0, section.count(max_key)
    limit = default_max if most is None else most
    if least > limit:
        source = "by default " if most is None else ""
        raise section.error(
            min_key, f", above {max_key} ({source}{limit})", f"Lower it, or set {max_key} to {least} or more"
        )
    return least, limit


def apply_limit(groups: list[FileGroup], shares: list[int], section: Section, key: str) -> None:
    """Holds each group within the cluster-wide limit under `key`, of which each of its nodes uses its share."""
    if (limit := section.amount(key)) is None:
        return
    least = sum(group.min_nodes * share for group, share in zip(groups, shares, strict=True))
    if least > limit:
        raise section.error(
            key, f", but the groups' minimums add up to {least}", f"Raise it to {least} or more, or lower the minimums"
        )
    for group, share in zip(groups, shares, strict=True):
        # Trainers wait for all of their nodes, so they cannot count on the room that other groups' minimums take.
        room = limit - least + group.min_nodes * share if group.gpus_per_node else limit
        if share and group.max_nodes > (most := int(room // share)):
            section.note(
                f"{section.dotted(key)} limits the group {group.name} to {most} of its {group.max_nodes} nodes."
            )
            group.max_nodes = most
    if sum(group.max_nodes * share for group, share in zip(groups, shares, strict=True)) > limit:
        section.note(f"{section.dotted(key)} is {limit:g}, so not every group can be at its maximum at once.")


def _whole(resources: Section, key: str) -> int:
    amount = resources.amount(key) or 0
    if amount != int(amount):
        resources.note(f"{resources.dotted(key)} is {amount:g}, which counts as {int(amount)}.")
    return int(amount)


def _labels(labels: Section) -> dict[str, str]:
    for key in labels.content:
        if key not in (ROLE_LABEL, SUBCLUSTER_LABEL) and key.lower().startswith(("ray", "nighttrain")):
            labels.refuse_near_miss(key, [ROLE_LABEL, SUBCLUSTER_LABEL])
    labels = labels.resolved(*(key for key in labels.content if key not in (ROLE_LABEL, SUBCLUSTER_LABEL)))
    return {
        key: str(value).lower() if isinstance(value, bool) or value == "" else labels.text(key) or ""
        for key, value in labels.content.items()
    }


def _stated_role(section: Section) -> Role | None:
    by_key, by_label = section.choice("role", ROLES), section.section("labels").choice(ROLE_LABEL, ROLES)
    if by_key and by_label and by_key != by_label:
        raise section.error("role", f", but the label {ROLE_LABEL} says {by_label}", "Keep one of them")
    return by_key or by_label
