"""Gives each group its role: the stated one, else its `ray-subcluster` label's, else one that suits its GPUs."""

import re

from nighttrain.cluster.files.model import FileGroup
from nighttrain.cluster.model import SUBCLUSTER_LABEL, Role

ROLE_LABEL = "nighttrain/role"
ROLES: dict[str, Role] = {
    "train": "train",
    "data": "data",
    "validate": "validate",
    "training": "train",
    "validation": "validate",
}


def assign_roles(groups: list[FileGroup], stated: list[Role | None]) -> list[str]:
    """Sets every group's role, and returns notes on what may surprise."""
    notes = []
    given = [role or _labelled_role(group, groups) for group, role in zip(groups, stated, strict=True)]
    taken = {role for group, role in zip(groups, given, strict=True) if role and group.max_nodes}
    undecided = [group for group, role in zip(groups, given, strict=True) if not role and group.max_nodes]
    validating = False
    for group, role in zip(groups, given, strict=True):
        group.role = role or (_gpu_role(taken, validating) if _has_gpus(group) else "data")
        if group.max_nodes:
            taken.add(group.role)
            validating = validating or group.role == "validate"
    if "train" not in taken and undecided:
        undecided[0].role = "train"
        if undecided[0].gpus_per_node == 0:
            notes.append(f"No GPU group is free to train, so {undecided[0].name} trains on CPUs.")
    for role in ("train", "validate"):
        names = [group.name for group in groups if group.role == role and group.max_nodes]
        for name in names[1:]:
            notes.append(f"{name} gets no work, because only the first group with the role {role} is used: {names[0]}.")
    return notes


def _gpu_role(taken: set[Role], validating: bool) -> Role:
    if "train" not in taken:
        return "train"
    # The first group with a role does the work, so a spare one must not come before the one that the file chose.
    return "validate" if validating or "validate" not in taken else "data"


def _labelled_role(group: FileGroup, groups: list[FileGroup]) -> Role | None:
    label = group.labels.get(SUBCLUSTER_LABEL, "")
    role = ROLES.get(label.lower())
    if role == "train" and not _has_gpus(group):
        # CPU nodes join the trainers' subcluster in order to load their data.
        shared = any(_has_gpus(other) and other.labels.get(SUBCLUSTER_LABEL) == label for other in groups)
        return "data" if shared else role
    return role


def _has_gpus(group: FileGroup) -> bool:
    if group.gpus_per_node is None:  # a guess is enough to show the file; nothing runs until the type is known
        return bool(re.search(r"^[gp]\d|gpu|nvidia", group.instance_type or "", re.IGNORECASE))
    return group.gpus_per_node > 0
