"""A Ray cluster as someone else would have it, with none of our labels: `python -m tests.support.plain_ray PORT`."""

import sys
import time

from ray.cluster_utils import Cluster

NODES = [
    {"num_cpus": 1, "num_gpus": 2, "resources": {"accelerator_type:T4": 1}},
    {"num_cpus": 2},
    {"num_cpus": 1, "num_gpus": 1, "resources": {"accelerator_type:A10G": 1}},
]

if __name__ == "__main__":
    common = {"node_ip_address": "127.0.0.1", "object_store_memory": 300 << 20, "dashboard_agent_listen_port": 0}
    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": int(sys.argv[1])}
    cluster = Cluster(initialize_head=True, head_node_args=common | head)
    for number, node in enumerate(NODES):
        cluster.add_node(**common, **node, runtime_env_dir_name=f"runtime-{number}")
    print("ready", flush=True)
    time.sleep(3600)
