"""What can be learnt from the API server, and refused, before a pod is started. Nothing here creates anything."""

import contextlib
import json
import math
import re
from collections.abc import Iterator

from nighttrain.cluster.files import ClusterFile
from nighttrain.cluster.files.pods import parse_quantity
from nighttrain.cluster.jobs.inspection import LEAST_SHM_GIB
from nighttrain.cluster.layout import plan_layout
from nighttrain.cluster.lease import new_id
from nighttrain.cluster.model import GROUP_LABEL, Layout
from nighttrain.cluster.plan import ClusterPlan, ClusterRequest
from nighttrain.cluster.providers.kuberay import manifest
from nighttrain.cluster.providers.kuberay.api import CLUSTER_LABEL, Kubernetes, Object, Refused
from nighttrain.cluster.providers.kuberay.login import find_kubeconfig, log_in
from nighttrain.cluster.providers.kuberay.quotas import Pods, check_quotas
from nighttrain.cluster.providers.kuberay.settings import KubeRaySettings
from nighttrain.errors import InfrastructureError, InputError, Unreachable

PERMISSIONS = {
    "rayclusters": ["create", "list", "delete"],
    "jobs": ["create", "list", "patch", "delete"],
    "secrets": ["create"],
    "configmaps": ["create"],
    "pods": ["create", "list", "watch"],
    "pods/log": ["get"],
    "events": ["list"],
    "resourcequotas": ["list"],
    "services/proxy": ["get", "create", "update"],
}
# What KubeRay gives the autoscaler's container, which it adds to the head.
AUTOSCALER_RESOURCES = {kind: {"cpu": "500m", "memory": "512Mi"} for kind in ("limits", "requests")}


def plan_launch(request: ClusterRequest) -> ClusterPlan:
    settings, needs, file = request.options, request.needs, request.read_file()
    if not file.manifest:
        raise InputError(
            f"cluster.provider is kuberay, but {request.file_title} has no pod templates. "
            "Set cluster.file to a RayCluster, a RayJob, a RayService or the Helm chart's values."
        )
    layout = plan_layout(request.wanted_of(file), needs, request.file_title, file.idle_timeout_s)
    layout.emulated |= request.settings.logical_gpus
    launched = layout.for_roles(needs.roles)
    cluster = _checked_cluster(file, launched, settings)

    login = log_in(find_kubeconfig(), settings.context)
    kubernetes = Kubernetes(login, settings.namespace or file.namespace or login.namespace)
    try:
        _check_access(kubernetes, file)
        is_queued = _dry_run(kubernetes, cluster, file)
        notes = _check_pods(kubernetes, cluster, launched)
        place = kubernetes.place()
    except InfrastructureError as error:
        raise Unreachable(str(error)) from error
    where = f"In the namespace {kubernetes.namespace} of {login.context or 'this Kubernetes cluster'}."
    return ClusterPlan(
        request.settings,
        layout,
        file,
        settings,
        request.packages,
        place | {"python": request.settings.python},
        notes=[where, *file.notes, *_changes(file), *notes],
        queue_s=request.queue_s if is_queued else 0,
    )


def _checked_cluster(file: ClusterFile, layout: Layout, settings: KubeRaySettings) -> Object:
    """Refuses what the API server would accept, and the operator or the pods would then fail on."""
    try:
        cluster = manifest.ray_cluster(new_id(), file, layout, settings)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"The cluster file has a value of the wrong type ({error}). `kubectl apply --dry-run=server` names it."
        ) from None
    unset = re.search(r"\{\{\s*env\b.*?\}\}", json.dumps([cluster, file.config_maps]))
    if unset or file.unresolved:
        what = unset[0].replace("\\", "") if unset else next(iter(file.unresolved))
        raise InputError(f"The cluster file cannot be launched: {what} has no value. Set the variable.")
    for title, group in manifest.groups_of(cluster["spec"]).items():
        if not re.fullmatch(r"[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?", str(group.get("groupName", "head"))):
            raise InputError(
                f"KubeRay puts the name of {title} in its pods' names and labels. "
                "Give it one of at most 63 letters, digits and hyphens."
            )
        if group.get("resources") and group["rayStartParams"].keys() & {"num-cpus", "num-gpus", "memory", "resources"}:
            raise InputError(f"KubeRay refuses {title}, which has resources in rayStartParams too. Keep one of them.")
        memory = manifest.ray_container(group).get("resources", {}).get("limits", {}).get("memory")
        if (parse_quantity(memory) or LEAST_SHM_GIB << 30) < LEAST_SHM_GIB << 30:
            raise InputError(
                f"The memory limit of {title} is {memory}, and /dev/shm alone needs {LEAST_SHM_GIB}Gi of it. Raise it."
            )
    return cluster


def _check_access(kubernetes: Kubernetes, file: ClusterFile) -> None:
    server, namespace = kubernetes.login.server, kubernetes.namespace
    if _is_absent(kubernetes, "/apis/ray.io/v1"):
        raise InputError(f"{server} has no RayCluster of ray.io/v1. Install KubeRay 1.5.1 or later, with its CRDs.")
    if _is_absent(kubernetes, f"/api/v1/namespaces/{namespace}"):
        raise InputError(f"{server} has no namespace {namespace}. Create it, or set kuberay.namespace.")
    unused = {"configmaps": not file.config_maps, "services/proxy": not kubernetes.login.kubeconfig}
    wanted = [(verb, name) for name, verbs in PERMISSIONS.items() for verb in verbs if not unused.get(name)]
    denied = [f"{verb} {resource}" for verb, resource in wanted if not kubernetes.may(verb, resource)]
    if denied:
        problem = "does not exist, or gives us no permission" if len(denied) == len(wanted) else "does not permit us"
        raise InputError(
            f"The namespace {namespace} of {server} {problem} to {', '.join(denied)}. "
            "Check kuberay.namespace, and bind the Role in kubernetes/rbac.yaml there."
        )


def _is_absent(kubernetes: Kubernetes, path: str) -> bool:
    """False if we may not look."""
    try:
        kubernetes.call("GET", path)
    except Refused as error:
        if error.status not in (403, 404):
            raise
        return error.status == 404
    return False


def _dry_run(kubernetes: Kubernetes, cluster: Object, file: ClusterFile) -> bool:
    """Returns whether the cluster will have to queue. Kueue may give it a namespace's default queue."""
    cluster_id = cluster["metadata"]["labels"][CLUSTER_LABEL]
    with _refusal_of("the Job that ends the cluster on time"):
        kubernetes.create("jobs", manifest.expiry_job(cluster_id, 1), dry_run=True)
    with _refusal_of("the Secret with the cluster's token"):
        kubernetes.create("secrets", manifest.token_secret(cluster_id, "none"), dry_run=True)
    for config_map in manifest.config_maps(cluster_id, file):
        with _refusal_of("a ConfigMap of the cluster file"):
            kubernetes.create("configmaps", config_map, dry_run=True)
    with _refusal_of("the RayCluster"):
        cluster = kubernetes.create("rayclusters", cluster, dry_run=True)
    return bool(cluster["spec"].get("suspend")) or manifest.QUEUE_LABEL in cluster["metadata"]["labels"]


def _check_pods(kubernetes: Kubernetes, cluster: Object, layout: Layout) -> list[str]:
    """A RayCluster's dry run does not reach Pod Security, LimitRanges, service accounts or quotas. A pod's does."""
    spec, needed, most = cluster["spec"], Pods(), Pods()
    for title, group in manifest.groups_of(spec).items():
        template, labels = group["template"], group.get("labels", {})
        metadata = {key: template["metadata"].get(key, {}) for key in ("labels", "annotations")}
        metadata |= {"name": cluster["metadata"]["name"], "labels": metadata["labels"] | labels}
        pod: Object = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        with _refusal_of(f"the pods of {title}", are_pods=True):
            pod = kubernetes.create("pods", pod, dry_run=True)
        if group is spec["headGroupSpec"]:
            if spec.get("enableInTreeAutoscaling"):
                autoscaler = {"resources": spec["autoscalerOptions"].get("resources", AUTOSCALER_RESOURCES)}
                pod = {"spec": {"containers": [*pod["spec"]["containers"], autoscaler]}}
            least = largest = 1
        else:
            nodes = next(one for one in layout.groups if one.selector[GROUP_LABEL] == labels[GROUP_LABEL])
            least, largest = nodes.min_nodes, nodes.max_nodes
            if nodes.role == "train" and nodes.gpus_per_node:  # the trainers wait for all of their nodes
                least = max(least, math.ceil(layout.trainers / nodes.gpus_per_node))
        needed.append((pod, least))
        most.append((pod, largest))
    return check_quotas(kubernetes.items("resourcequotas"), needed, most)


@contextlib.contextmanager
def _refusal_of(what: str, are_pods: bool = False) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        reason = str(error)
        if "exceeded quota" in reason and (are_pods or not re.search(r"limited: \S+=0$", reason)):
            return  # there may be room by the time of the launch, and the pods' quotas are judged apart
        hint = " Render the file with envsubst first." if re.search(r'"\$\{?[A-Z]', reason) else ""
        if 'unknown field "spec.authOptions"' in reason:
            hint = " Token authentication needs KubeRay 1.5.1 or later."
        raise InputError(f"Kubernetes refuses {what}: {reason.rstrip('.')}.{hint}") from None


def _changes(file: ClusterFile) -> Iterator[str]:
    spec = file.manifest["spec"]
    head = spec["headGroupSpec"]
    is_published = head.get("enableIngress") or head.get("serviceType", "ClusterIP") != "ClusterIP"
    if is_published or head.get("headService") or head["template"]["spec"].get("hostNetwork"):
        yield "The head gets a plain ClusterIP Service and no host network, so that its dashboard stays private."
    if spec.get("gcsFaultToleranceOptions") or "ray.io/ft-enabled" in file.manifest["metadata"]["annotations"]:
        yield "GCS fault tolerance is left out, so that this cluster cannot touch another's state in Redis."
