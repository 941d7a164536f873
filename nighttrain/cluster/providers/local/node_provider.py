"""What Ray's autoscaler calls to add and remove the nodes of a local cluster. It runs inside Ray's monitor."""

import itertools
import os
import subprocess
import threading
from dataclasses import dataclass
from typing import Any

from ray.autoscaler.node_provider import NodeProvider
from ray.autoscaler.tags import NODE_KIND_HEAD, TAG_RAY_NODE_KIND, TAG_RAY_USER_NODE_TYPE

from nighttrain.cluster.loopback import LOOPBACK
from nighttrain.cluster.processes import kill_marked
from nighttrain.cluster.providers.local.state import HEAD, LocalCluster


@dataclass
class _Worker:
    process: subprocess.Popen[bytes]
    tags: dict[str, str]
    gpu_ids: list[str]


class ProcessNodeProvider(NodeProvider):
    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self._cluster = LocalCluster(cluster_name)
        self._gpu_ids = self._cluster.config().gpu_ids
        self._workers: dict[str, _Worker] = {}
        self._serial = itertools.count(1)
        self._lock = threading.Lock()

    def non_terminated_nodes(self, tag_filters: dict[str, str]) -> list[str]:
        nodes = [HEAD, *self._live_workers()]
        return [node for node in nodes if tag_filters.items() <= self.node_tags(node).items()]

    def is_running(self, node_id: str) -> bool:
        return node_id == HEAD or node_id in self._live_workers()

    def is_terminated(self, node_id: str) -> bool:
        return not self.is_running(node_id)

    def node_tags(self, node_id: str) -> dict[str, str]:
        if node_id == HEAD:
            return {TAG_RAY_NODE_KIND: NODE_KIND_HEAD, TAG_RAY_USER_NODE_TYPE: HEAD}
        return self._workers[node_id].tags

    def internal_ip(self, node_id: str) -> str:
        return LOOPBACK

    def create_node_with_resources_and_labels(
        self, node_config: dict[str, Any], tags: dict[str, str], count: int, resources: dict[str, float], labels: Any
    ) -> None:
        node_type = tags[TAG_RAY_USER_NODE_TYPE]
        with self._lock:
            for _ in range(count):
                taken = {gpu for worker in self._live_workers().values() for gpu in worker.gpu_ids}
                gpu_ids = [gpu for gpu in self._gpu_ids if gpu not in taken][: int(resources.get("GPU", 0))]
                environment = dict(os.environ)
                if self._gpu_ids:
                    environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_ids)
                name = f"{node_type}-{next(self._serial)}"
                self._workers[name] = _Worker(self._cluster.start_node(name, node_type, environment), tags, gpu_ids)

    def terminate_node(self, node_id: str) -> None:
        kill_marked(self._cluster.marker(node_id))

    def _live_workers(self) -> dict[str, _Worker]:
        return {name: worker for name, worker in list(self._workers.items()) if worker.process.poll() is None}
