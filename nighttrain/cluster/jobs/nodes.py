"""The cluster's nodes, as seen from inside a job."""

import math
import os
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from nighttrain.cluster.model import Layout, NodeGroup
from nighttrain.common.text import count
from nighttrain.errors import InfrastructureError
from nighttrain.progress import Progress
from nighttrain.record import Check

TOKEN_MEMORY = 1 << 20
"""What a task asks for when it needs nothing: the autoscaler ignores an empty request."""


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def this_node_name() -> str:
    """As its owner knows it: the instance or pod, and its address."""
    return f"{os.environ.get('RAY_CLOUD_INSTANCE_ID') or socket.gethostname()} ({ray.util.get_node_ip_address()})"


def node_names() -> dict[str, str]:
    """Of all nodes, living or dead, by their ids."""
    names = {}
    for node in ray.nodes():
        address = node["NodeManagerAddress"]
        name = node["NodeManagerHostname"] if node["NodeName"] == address else node["NodeName"]
        names[node["NodeID"]] = f"{name} ({address})"
    return names


def is_one_host() -> bool:
    return len({node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}) == 1


def live_nodes(layout: Layout, group: NodeGroup) -> list[str]:
    nodes = sorted(ray.nodes(), key=lambda node: (node["NodeName"], node["NodeID"]))
    return [node["NodeID"] for node in nodes if node["Alive"] and layout.group_of(node["Labels"]) == group]


@contextmanager
def holding_nodes(layout: Layout, group: NodeGroup, count: int) -> Iterator[list[str]]:
    """Asks the autoscaler for that many, and to keep them."""
    deadline = time.monotonic() + layout.node_start_s
    # A sliver of each node. `request_resources` would not do: Ray Data and Train replace its request with theirs.
    slivers = [{"memory": float(TOKEN_MEMORY)}] * count
    hold = placement_group(slivers, "STRICT_SPREAD", bundle_label_selector=[group.selector] * count)
    try:
        while len(nodes := live_nodes(layout, group)) < count:
            if time.monotonic() > deadline:
                raise InfrastructureError(f"group {group.name} has only {len(nodes)} of the {count} nodes needed")
            Progress(text=f"waiting for {count - len(nodes)} more nodes of group {group.name}").emit()
            time.sleep(1)
        yield nodes
    finally:
        remove_placement_group(hold)


def wait_for_trainers_nodes(layout: Layout) -> None:
    """Ray Train would wait in silence, and not for as long as a cloud may take."""
    group = layout.train_group
    needed = math.ceil(layout.trainers / group.gpus_per_node) if group.gpus_per_node else 1
    if len(live_nodes(layout, group)) < needed:
        with holding_nodes(layout, group, needed):
            pass


def nodes_by_group(layout: Layout, node_ids: Iterable[str]) -> dict[str, int]:
    """How many of these nodes, living or dead, each group has, by the labels that Ray holds for them."""
    groups = {node["NodeID"]: layout.group_of(node["Labels"]) for node in ray.nodes()}
    return dict(Counter(group.name if (group := groups.get(node)) else "no group" for node in set(node_ids)))


def check_placement(name: str, observed: dict[str, int], allowed: list[NodeGroup]) -> Check:
    by_name = {group.name: group for group in allowed}

    def place(group: str) -> str:
        accelerator = by_name[group].accelerator if group in by_name else None
        nodes = count(observed[group], "node")
        return f"{group} ({nodes}, {accelerator})" if accelerator else f"{group} ({nodes})"

    passed = bool(observed) and observed.keys() <= by_name.keys()
    detail = f"ran on {', '.join(map(place, sorted(observed))) or 'no node'}"
    return Check(name=name, passed=passed, detail=detail if passed else f"{detail}; expected {', '.join(by_name)}")
