"""The configuration that Ray's autoscaler gets for a local cluster."""

from typing import Any

from nighttrain.cluster.model import GROUP_LABEL, Layout, NodeGroup
from nighttrain.cluster.providers.local.state import HEAD

MIB = 1 << 20
NODE_MEMORY = 2048 * MIB  # logical: Ray schedules by it, and nothing is set aside
HEAD_OBJECT_STORE = 100 * MIB
OBJECT_STORE_PER_SLOT = 200 * MIB


def node_types(layout: Layout) -> dict[str, dict[str, Any]]:
    head = {"CPU": 0, "memory": NODE_MEMORY, "object_store_memory": HEAD_OBJECT_STORE}
    return {
        HEAD: {"node_config": {}, "resources": head, "labels": {}, "max_workers": 0},
        **{group.selector[GROUP_LABEL]: _node_type(group) for group in layout.groups},
    }


def _node_type(group: NodeGroup) -> dict[str, Any]:
    slots = 1 + (group.cpus_per_node or 0) + (group.gpus_per_node or 0)
    memory = {"memory": NODE_MEMORY, "object_store_memory": slots * OBJECT_STORE_PER_SLOT}
    return {"node_config": {}, **group.node_type(memory)}


def autoscaling_config(cluster_id: str, layout: Layout) -> dict[str, Any]:
    return {
        "cluster_name": cluster_id,
        "max_workers": sum(group.max_nodes for group in layout.groups),
        "idle_timeout_minutes": layout.idle_timeout_s / 60,
        "upscaling_speed": 1.0,
        "provider": {
            "type": "external",
            "module": "nighttrain.cluster.providers.local.node_provider.ProcessNodeProvider",
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "use_node_id_as_ip": True,
        },
        "available_node_types": node_types(layout),
        "head_node_type": HEAD,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "initialization_commands": [],
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
    }
