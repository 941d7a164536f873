"""One node of a local cluster, as a process: `python -m nighttrain.cluster.providers.local.node CLUSTER NODE TYPE`.

This is our only use of Ray's private Node class. `ray start` refuses to join a cluster in loopback mode.
"""

import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest import mock

from ray._private import services
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import write_ray_address

from nighttrain.cluster.loopback import LOOPBACK
from nighttrain.cluster.processes import kill_marked
from nighttrain.cluster.providers.local import fork_client, fork_server
from nighttrain.cluster.providers.local.autoscaling import node_types
from nighttrain.cluster.providers.local.state import HEAD, LocalCluster, LocalConfig

# A dead node is noticed in seconds; a node that is only starved of CPU is not taken for dead.
HEALTH_CHECKS = {"health_check_period_ms": 1000, "health_check_failure_threshold": 4, "health_check_timeout_ms": 10_000}
# Those behind the API that we call. Each of the others is a process that polls for a page that nobody opens.
DASHBOARD_MODULES = "JobHead,NodeHead,ReportHead,StateHead"


class _Head(Node):
    def start_api_server(self, **options: Any) -> None:
        def start_ours(command: list[str], *arguments: Any, **keywords: Any) -> Any:
            return start_process([*command, f"--modules-to-load={DASHBOARD_MODULES}"], *arguments, **keywords)

        start_process = services.start_ray_process
        # Only the dashboard gets the cluster's folder as HOME. Jobs need the real one, for ~/.aws and caches.
        home = str(Path(str(self._ray_params.autoscaling_config)).parent)
        with mock.patch.dict(os.environ, HOME=home), mock.patch.object(services, "start_ray_process", start_ours):
            super().start_api_server(**options)


def start(cluster: LocalCluster, config: LocalConfig, name: str, node_type: str) -> Node:
    description = node_types(config.layout)[node_type]
    resources = dict(description["resources"])
    parameters = RayParams(
        node_ip_address=LOOPBACK,
        node_name=name,
        num_cpus=resources.pop("CPU"),
        num_gpus=resources.pop("GPU", 0),
        memory=resources.pop("memory"),
        object_store_memory=resources.pop("object_store_memory"),
        resources=resources,
        labels=description["labels"],
        temp_dir=str(config.ray_folder),
        # Nodes that start together would pick the same default names.
        raylet_socket_name=str(config.ray_folder / f"{name}.raylet"),
        plasma_store_socket_name=str(config.ray_folder / f"{name}.plasma"),
        runtime_env_dir_name=f"runtime-{name}",  # a node replaces the working directory that it finds there
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    parameters.update(include_log_monitor=name == HEAD)  # all nodes log to one folder
    if config.forks:
        parameters.update(setup_worker_path=fork_client.__file__)
    if name != HEAD:
        parameters.update(gcs_address=f"{LOOPBACK}:{config.gcs_port}")
        return Node(parameters, head=False)
    parameters.update(
        gcs_server_port=config.gcs_port,
        include_dashboard=True,
        dashboard_host=LOOPBACK,
        dashboard_port=config.dashboard_port,
        autoscaling_config=str(cluster.autoscaling_file),
        _system_config=HEALTH_CHECKS,
    )
    node = _Head(parameters, head=True)
    # Without this file a job joins whichever Ray it finds on the machine, which may be the user's own.
    write_ray_address(node.address, str(config.ray_folder))
    return node


def _dead_process(node: Node, forks: subprocess.Popen[bytes] | None) -> str | None:
    if forks and forks.poll() is not None:
        return "fork server"
    return next((kind for kind, _ in node.dead_processes()), None)


def main(cluster_id: str, name: str, node_type: str) -> None:
    cluster = LocalCluster(cluster_id)
    config = cluster.config()
    forks = fork_server.start(config.fork_server_address) if config.forks and name == HEAD else None
    node = start(cluster, config, name, node_type)
    while not (dead := _dead_process(node, forks)):
        if not config.owner.is_alive() or datetime.now(UTC) > config.expires_at:
            # Every node watches, so that the cluster ends even if its head has gone.
            time.sleep(0 if name == HEAD else 5)
            cluster.destroy()
            os._exit(0)
        time.sleep(1)
    print(f"node {name} ends, because its {dead} process did", flush=True)
    kill_marked(cluster.marker(None if name == HEAD else name))
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
