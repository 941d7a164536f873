"""Watches a cluster's pods, since KubeRay replaces one that was evicted or killed before anyone could ask why."""

import threading
import time
from typing import NamedTuple

from nighttrain.cluster.providers.kuberay.api import Kubernetes, Object
from nighttrain.cluster.providers.kuberay.diagnosis import endings, group_of, log_end
from nighttrain.cluster.providers.state import ClusterState
from nighttrain.errors import NighttrainError

RETRY_S = 2


class Loss(NamedTuple):
    group: str
    container: str | None
    text: str
    log_end: str


_losses: dict[str, dict[str, Loss]] = {}


def losses_of(cluster_id: str) -> list[Loss]:
    """Those that this process has seen, oldest first."""
    return list(_losses.get(cluster_id, {}).copy().values())


def watch_for_losses(kubernetes: Kubernetes, cluster_id: str) -> None:
    if cluster_id not in _losses:
        _losses[cluster_id] = {}
        threading.Thread(target=_watch, args=[kubernetes, cluster_id], name="pod watch", daemon=True).start()


def _watch(kubernetes: Kubernetes, cluster_id: str) -> None:
    version, folder = "", ClusterState(cluster_id).folder
    while folder.exists():
        try:
            for change in kubernetes.watch("pods", cluster_id, version):
                if change["type"] == "ERROR":  # the server no longer has that version
                    version = ""
                    break
                version = change["object"]["metadata"]["resourceVersion"]
                _note(kubernetes, change["object"], _losses[cluster_id])
        except NighttrainError:
            version = ""
        time.sleep(RETRY_S)


def _note(kubernetes: Kubernetes, pod: Object, losses: dict[str, Loss]) -> None:
    for container, text in endings(pod):
        key = text if container else pod["metadata"]["uid"]  # a pod is evicted once, whatever it is called later
        if key not in losses:
            log = log_end(kubernetes, pod, container) if container else ""
            losses[key] = Loss(group_of(pod), container, text, log)
