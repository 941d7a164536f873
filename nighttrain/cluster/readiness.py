"""Whether a cluster has the nodes that it starts with."""

from nighttrain.cluster.jobs_api import JobsApi
from nighttrain.cluster.model import Layout
from nighttrain.errors import InfrastructureError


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
