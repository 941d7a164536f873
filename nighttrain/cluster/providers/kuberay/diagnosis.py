"""Says in Kubernetes' own words why pods are not running. The operator itself would try for ever."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from nighttrain.cluster.providers.kuberay.api import Kubernetes, Object, condition, name_of
from nighttrain.cluster.providers.kuberay.manifest import cluster_name
from nighttrain.common.redaction import redact
from nighttrain.errors import InfrastructureError, NighttrainError

Cause = Literal["invalid", "image", "mount", "refused", "unschedulable", "scaling up", "operator"]
LOG_LINES = 15
_WAITING: dict[str, Cause] = {
    "InvalidImageName": "invalid",
    "ErrImageNeverPull": "invalid",
    "ErrImagePull": "image",
    "ImagePullBackOff": "image",
    "CreateContainerConfigError": "mount",
    "CreateContainerError": "mount",
}
_SCALE_UP = ("TriggeredScaleUp", "Nominated")  # the Cluster Autoscaler's event, and Karpenter's


@dataclass(frozen=True)
class Problem:
    cause: Cause
    subject: str
    text: str


@dataclass(frozen=True)
class Snapshot:
    cluster: Object
    pods: list[Object]

    @property
    def is_queued(self) -> bool:
        """Kueue suspends a whole cluster, or gates its pods."""
        return bool(self.cluster["spec"].get("suspend")) or any(pod["spec"].get("schedulingGates") for pod in self.pods)

    @property
    def has_head(self) -> bool:
        heads = [pod for pod in self.pods if pod["metadata"]["labels"].get("ray.io/node-type") == "head"]
        return any(condition(pod, "Ready").get("status") == "True" for pod in heads)


def look(kubernetes: Kubernetes, cluster_id: str) -> Snapshot | None:
    """None if the RayCluster is gone, or going."""
    for cluster in kubernetes.labelled("rayclusters", cluster_id):
        if "deletionTimestamp" not in cluster["metadata"]:
            return Snapshot(cluster, kubernetes.labelled("pods", cluster_id))
    return None


def problems(kubernetes: Kubernetes, cluster_id: str, seen: Snapshot) -> list[Problem]:
    events = _events(kubernetes, seen.cluster)
    found = [
        Problem("invalid", "cluster", f"KubeRay refuses the RayCluster: {events[reason]}")
        for reason in ("InvalidRayClusterSpec", "InvalidRayClusterMetadata")
        if reason in events
    ]
    if (failure := condition(seen.cluster, "ReplicaFailure")).get("status") == "True":
        found.append(Problem("refused", "cluster", f"KubeRay cannot create a pod: {failure.get('message')}"))
    elif not seen.pods and not seen.is_queued:
        said = "; ".join(events.values()) or f"check that its operator watches the namespace {kubernetes.namespace}"
        found.append(Problem("operator", "cluster", f"KubeRay has made no pod for {cluster_name(cluster_id)}: {said}"))
    # Pods of one group fail alike, so one of each is asked about.
    pending = {group_of(pod): pod for pod in seen.pods if pod["status"].get("phase") == "Pending"}
    return found + [problem for pod in pending.values() for problem in _pending(kubernetes, pod)]


def _pending(kubernetes: Kubernetes, pod: Object) -> Iterator[Problem]:
    group, title, events = group_of(pod), title_of(pod), _events(kubernetes, pod)
    if (scheduled := condition(pod, "PodScheduled")).get("reason") == "Unschedulable":
        is_coming = any(reason in events for reason in _SCALE_UP)
        text = f"{title} is unschedulable: {scheduled.get('message')}"
        yield Problem("scaling up" if is_coming else "unschedulable", group, text)
    statuses = _containers(pod)
    for container in statuses:
        waiting = container.get("state", {}).get("waiting", {})
        if cause := _WAITING.get(waiting.get("reason")):
            # A back-off's message does not say why the pull failed.
            why = events.get("Failed") if waiting["reason"] == "ImagePullBackOff" else None
            yield Problem(cause, group, f"{title} has {waiting['reason']}: {why or waiting.get('message')}")
    # An event outlives its cause, so it counts only until the kubelet has gone on to the images.
    if not events.keys() & {"Pulling", "Pulled"}:
        for reason in events.keys() & {"FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"}:
            yield Problem("mount", group, f"{title} has {reason}: {events[reason]}")


def endings(pod: Object) -> Iterator[tuple[str, str]]:
    """Each way in which the pod or one of its containers has been ended: the container's name if any, and why."""
    status, disruption = pod.get("status", {}), condition(pod, "DisruptionTarget")
    if status.get("phase") == "Failed" and status.get("reason"):
        yield "", f"{title_of(pod)} was ended by Kubernetes ({status['reason']}): {status.get('message')}"
    elif disruption.get("status") == "True":
        yield "", f"{title_of(pod)} was evicted ({disruption.get('reason')}): {disruption.get('message')}"
    elif "deletionTimestamp" not in pod["metadata"]:  # or it was asked to stop, as when a group shrinks
        for container in _containers(pod):
            now, name = container.get("state", {}).get("terminated"), container["name"]
            ended = now or container.get("lastState", {}).get("terminated")
            if ended and ended.get("exitCode"):
                times = container.get("restartCount", 0) + (1 if now else 0)
                how = f"exited with code {ended['exitCode']} ({ended.get('reason')})"
                if ended.get("reason") == "OOMKilled":
                    how = "was killed for using more memory than its limit (OOMKilled)"
                yield name, f"the container {name} of {title_of(pod)} {how}{f', {times} times' if times > 1 else ''}"


def log_end(kubernetes: Kubernetes, pod: Object, container: str) -> str:
    for previous in ("true", "false"):
        with contextlib.suppress(NighttrainError):
            query = {"container": container, "tailLines": LOG_LINES, "limitBytes": 4000, "previous": previous}
            return redact(kubernetes.call("GET", kubernetes.path("pods", name_of(pod), "log"), params=query).text)
    return ""


def deleted(cluster_id: str) -> InfrastructureError:
    return InfrastructureError(f"the RayCluster {cluster_name(cluster_id)} has been deleted")


def title_of(pod: Object) -> str:
    node = pod["spec"].get("nodeName")
    return f"the pod {name_of(pod)}" + (f" on {node}" if node else "")


def group_of(pod: Object) -> str:
    return str(pod["metadata"]["labels"].get("ray.io/group"))


def _containers(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def _events(kubernetes: Kubernetes, about: Object) -> dict[str, str]:
    """The longest message for each reason, which is the one with the details."""
    events = kubernetes.items("events", fieldSelector=f"involvedObject.uid={about['metadata']['uid']}")
    return dict(sorted(((one.get("reason", ""), one.get("message", "")) for one in events), key=lambda e: len(e[1])))
