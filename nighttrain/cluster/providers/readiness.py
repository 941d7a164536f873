"""Whether a cluster has the nodes that it starts with."""

import time
from collections.abc import Callable

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.model import Layout
from nighttrain.errors import InfrastructureError

POLL_S = 0.3


def missing_nodes(api: JobsApi, layout: Layout) -> str:
    """What is still missing, in words. Empty once the cluster is ready."""
    try:
        nodes = api.live_nodes()
    except InfrastructureError as error:
        return str(error)
    if not any(node["is_head_node"] for node in nodes):
        return "the head has not joined"
    groups = [layout.group_of(node["labels"]) for node in nodes]
    short = [group for group in layout.groups if groups.count(group) < group.min_nodes]
    return "; ".join(f"group {group.name} has {groups.count(group)} of {group.min_nodes} nodes" for group in short)


def wait_for_nodes(
    api: JobsApi, layout: Layout, timeout_s: float, on_missing: Callable[[], None] = lambda: None
) -> None:
    """`on_missing` is called between tries, and may raise an error to end the wait."""
    deadline = time.monotonic() + timeout_s
    with api.within(timeout_s):
        while missing := missing_nodes(api, layout):
            on_missing()
            if time.monotonic() > deadline:
                raise InfrastructureError(f"the cluster was not up within {timeout_s:.0f} s: {missing}")
            time.sleep(POLL_S)


def is_reachable(api: JobsApi, timeout_s: float) -> bool:
    """Whether the head answers within that time."""
    try:
        with api.within(timeout_s):
            return bool(api.retrying(timeout_s)(api.live_nodes))
    except InfrastructureError:
        return False
