"""Reads a cluster file: an Anyscale compute config."""

from pathlib import Path
from typing import Any

from nighttrain.cluster.model import SUBCLUSTER_LABEL, ClusterShape, Head, NodeGroup
from nighttrain.yaml_file import parse_yaml, read_text

TYPES = {
    "g4dn.12xlarge": (48, 4, "T4"),
    "r6i.4xlarge": (16, 0, None),
    "p4d.24xlarge": (96, 8, "A100"),
    "g5.4xlarge": (16, 1, "A10G"),
}
ROLES: dict[str, Any] = {"train": "train", "data": "data", "validation": "validate"}


def read_cluster_file(path: Path) -> ClusterShape:
    content = parse_yaml(read_text(path, "cluster file"), str(path))
    groups = []
    for group in content["worker_nodes"]:
        cpus, gpus, accelerator = TYPES[group["instance_type"]]
        role = ROLES[group.get("labels", {}).get(SUBCLUSTER_LABEL, "train" if gpus else "data")]
        groups.append(NodeGroup(**group, cpus_per_node=cpus, gpus_per_node=gpus, accelerator=accelerator, role=role))
    return ClusterShape(head=Head(**content["head_node"]), groups=groups)
