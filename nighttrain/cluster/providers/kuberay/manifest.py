"""The objects that make a run's cluster: the file's own RayCluster, changed no more than it has to be."""

import copy
from typing import Any

from nighttrain.cluster.files import ClusterFile, FileGroup
from nighttrain.cluster.files.kuberay import HEAD_GROUP
from nighttrain.cluster.files.pods import parse_quantity
from nighttrain.cluster.jobs.inspection import LEAST_SHM_GIB
from nighttrain.cluster.model import Layout, NodeGroup
from nighttrain.cluster.providers.kuberay.api import CLUSTER_LABEL, Object
from nighttrain.cluster.providers.kuberay.images import ray_version
from nighttrain.cluster.providers.kuberay.settings import KubeRaySettings

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
DASHBOARD_PORT, GCS_PORT = 8265, 6379
OBJECT_STORE_SHARE = 0.3  # of a node's memory, by Ray's default

# With these, Argo CD or Helm would take our cluster for theirs, or it would share their cluster's state in Redis.
_THEIR_METADATA = (
    "app.kubernetes.io/instance",
    "argocd.argoproj.io/",
    "kubectl.kubernetes.io/last-applied",
    "meta.helm.sh/",
    "ray.io/external-storage-namespace",
    "ray.io/ft-enabled",
)
_THEIR_VARIABLES = {
    *("RAY_REDIS_ADDRESS", "RAY_external_storage_namespace", "REDIS_PASSWORD", "REDIS_USERNAME"),
    *("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "RAY_enable_autoscaler_v2"),
}


def cluster_name(cluster_id: str) -> str:
    """Never the file's, which may be running. Its RayCluster, Job and Secret all have this name."""
    return f"nighttrain-{cluster_id}"


def expiry_job(cluster_id: str, seconds: int) -> Object:
    """A RayCluster has no time to live. This Job starts no pod, fails on time, and is deleted with all that it owns."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "never-started", "image": "registry.k8s.io/pause:3.10"}]}
    spec = {
        "parallelism": 0,
        "activeDeadlineSeconds": max(1, seconds),
        "ttlSecondsAfterFinished": 0,
        "template": {"spec": pod},
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": _metadata(cluster_id), "spec": spec}


def owned_by(job: Object, body: Object) -> Object:
    # Not as its controller, or Kueue would leave the cluster's admission to the Job's.
    owner = {"apiVersion": "batch/v1", "kind": "Job", **{key: job["metadata"][key] for key in ("name", "uid")}}
    return body | {"metadata": body["metadata"] | {"ownerReferences": [owner]}}


def token_secret(cluster_id: str, token: str) -> Object:
    """KubeRay uses the one that it finds under this name. So we need no permission to read Secrets."""
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": _metadata(cluster_id),
        "stringData": {"auth_token": token},
    }


def config_maps(cluster_id: str, file: ClusterFile) -> list[Object]:
    """Copies of the file's, since one of the same name in the namespace is not ours to change or delete."""
    return [
        found | {"metadata": _metadata(cluster_id) | {"name": f"{cluster_name(cluster_id)}-{name}"}}
        for name, found in file.config_maps.items()
    ]


def ray_cluster(cluster_id: str, file: ClusterFile, layout: Layout, settings: KubeRaySettings) -> Object:
    spec, theirs = copy.deepcopy(file.manifest["spec"]), file.manifest["metadata"]
    for key in ("gcsFaultToleranceOptions", "headServiceAnnotations", "managedBy", "suspend"):
        spec.pop(key, None)
    working = {group.name: group for group in layout.groups if isinstance(group, FileGroup)}
    head_group = working.pop(HEAD_GROUP, None) if file.head.runs_work else None
    _as_head(spec["headGroupSpec"], head_group)
    spec["workerGroupSpecs"] = [_worker(group) for group in working.values()]
    for group in groups_of(spec).values():
        _prepare_pod(group, settings.image)
        _label_pod(group["template"].setdefault("metadata", {}), cluster_id, file)
    if spec.get("enableInTreeAutoscaling"):  # only the second version scales a group by its labels
        spec.setdefault("autoscalerOptions", {})["version"] = "v2"
        if settings.image:
            spec["autoscalerOptions"].pop("image", None)
        for group in groups_of(spec).values():
            group["template"]["spec"].pop("restartPolicy", None)
    spec["authOptions"] = {"mode": "token"}
    images = {title: ray_container(group).get("image") for title, group in groups_of(spec).items()}
    spec["rayVersion"] = ray_version(images, None if settings.image else spec.get("rayVersion"))
    _rename_config_maps(spec, {name: f"{cluster_name(cluster_id)}-{name}" for name in file.config_maps})

    metadata, queue = _metadata(cluster_id), {QUEUE_LABEL: settings.queue} if settings.queue else {}
    metadata["labels"] = _not_theirs(theirs["labels"]) | metadata["labels"] | queue
    metadata["annotations"] = _not_theirs(theirs["annotations"])
    return {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata, "spec": spec}


def groups_of(spec: Object) -> dict[str, Object]:
    """By what messages call them."""
    workers = {f"the group {group['groupName']}": group for group in spec["workerGroupSpecs"]}
    return {"the head": spec["headGroupSpec"], **workers}


def ray_container(group: Object) -> Object:
    container: Object = group["template"]["spec"]["containers"][0]
    return container


def dashboard_port(head: Object) -> int:
    return int(parse_quantity(head.get("rayStartParams", {}).get("dashboard-port")) or DASHBOARD_PORT)


def _metadata(cluster_id: str) -> Object:
    labels = {CLUSTER_LABEL: cluster_id, "app.kubernetes.io/managed-by": "nighttrain"}
    return {"name": cluster_name(cluster_id), "labels": labels}


def _not_theirs(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if not key.startswith(_THEIR_METADATA)}


def _as_head(head: Object, working: NodeGroup | None) -> None:
    if working:
        _give_work(head, working)
    else:
        _offer(head, CPU=0, GPU=0)
    # Nothing may publish the dashboard beyond the Kubernetes cluster.
    for key in ("enableIngress", "headService", "ingressOptions"):
        head.pop(key, None)
    head["serviceType"] = "ClusterIP"
    head["template"]["spec"].pop("hostNetwork", None)
    for container in head["template"]["spec"]["containers"]:
        for port in container.get("ports", []):
            port.pop("hostPort", None)
    # The head's Service gets the ports that its container lists.
    number, container = dashboard_port(head), ray_container(head)
    ports = container.get("ports") or [{"name": "gcs-server", "containerPort": GCS_PORT}]
    others = [port for port in ports if port.get("name") != "dashboard" and port.get("containerPort") != number]
    container["ports"] = [*others, {"name": "dashboard", "containerPort": number}]
    parameters = head.setdefault("rayStartParams", {})
    parameters.pop("include-dashboard", None)
    parameters["dashboard-host"] = "0.0.0.0"


def _worker(group: FileGroup) -> Object:
    worker = copy.deepcopy(group.node_config)
    hosts = int(worker.get("numOfHosts") or 1)
    least, most = group.min_nodes // hosts, group.max_nodes // hosts
    worker |= {"replicas": least, "minReplicas": least, "maxReplicas": most}
    worker.pop("scaleStrategy", None)
    _give_work(worker, group)
    return worker


def _give_work(spec: Object, group: NodeGroup) -> None:
    spec["labels"] = group.labels
    _offer(spec, CPU=group.cpus_per_node or 0)


def _offer(group: Object, **amounts: int) -> None:
    """KubeRay refuses a group that states resources in both places."""
    if stated := group.get("resources"):
        others = {key: value for key, value in stated.items() if key.upper() not in amounts}
        group["resources"] = others | {key: str(amount) for key, amount in amounts.items()}
    else:
        group.setdefault("rayStartParams", {}).update({f"num-{key.lower()}s": amounts[key] for key in amounts})


def _prepare_pod(group: Object, image: str | None) -> None:
    group["rayStartParams"] = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in group.get("rayStartParams", {}).items()
        if key not in ("labels", "redis-password", "redis-username")
    }
    container = ray_container(group)
    if image:
        container["image"] = image
    if "env" in container:
        container["env"] = [variable for variable in container["env"] if variable.get("name") not in _THEIR_VARIABLES]
    _give_shared_memory(group["template"]["spec"], container)


def _label_pod(metadata: Object, cluster_id: str, file: ClusterFile) -> None:
    """A Service of theirs that selected our pods would send them its traffic, and might publish the dashboard."""
    selected = [label for selector in file.service_selectors for label in selector.items()]
    labels = dict(label for label in _not_theirs(metadata.get("labels", {})).items() if label not in selected)
    metadata["labels"] = labels | {CLUSTER_LABEL: cluster_id}


def _give_shared_memory(pod: Object, container: Object) -> None:
    """For Ray's object store and NCCL. Without a size of its own, the volume may use the pod's memory."""
    mounts, volumes = container.setdefault("volumeMounts", []), pod.setdefault("volumes", [])
    name = next((mount.get("name") for mount in mounts if mount.get("mountPath") in ("/dev/shm", "/dev/shm/")), None)
    if name is None:
        mounts.append({"name": "nighttrain-shm", "mountPath": "/dev/shm"})
        volumes.append({"name": "nighttrain-shm", "emptyDir": {"medium": "Memory"}})
    memory = parse_quantity(container.get("resources", {}).get("limits", {}).get("memory")) or 0
    needed = max(LEAST_SHM_GIB << 30, float(memory) * OBJECT_STORE_SHARE)
    for volume in volumes:
        if volume.get("name") == name and volume.keys() <= {"name", "emptyDir"}:  # a bare name is one on disk
            volume.setdefault("emptyDir", {})["medium"] = "Memory"
            if (parse_quantity(volume["emptyDir"].get("sizeLimit")) or 0) < needed:
                volume["emptyDir"].pop("sizeLimit", None)


def _rename_config_maps(value: Any, names: dict[str, str]) -> None:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key in ("configMap", "configMapRef", "configMapKeyRef") and item.get("name") in names:
                item["name"] = names[item["name"]]
            _rename_config_maps(item, names)
