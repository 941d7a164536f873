"""Turns the values of KubeRay's `ray-cluster` Helm chart into the RayCluster that the chart would make."""

from dataclasses import replace
from typing import Any

from nighttrain.cluster.files.section import Section

CHART_KEYS = {"head", "worker", "additionalWorkerGroups"}


def _resources(memory: str) -> dict[str, Any]:
    return {"resources": {kind: {"cpu": "1", "memory": memory} for kind in ("limits", "requests")}}


# The chart's own values, which Helm merges with the user's. Its image's tag changes with each release.
_DEFAULTS = {
    "image": {"repository": "rayproject/ray"},
    "head": _resources("5Gi"),
    "worker": {"groupName": "workergroup", "replicas": 1, "minReplicas": 1, "maxReplicas": 5, **_resources("1Gi")},
    "additionalWorkerGroups": {
        "smallGroup": {"disabled": True, "replicas": 0, "minReplicas": 0, "maxReplicas": 5, **_resources("1Gi")}
    },
}
_CLUSTER_KEYS = "rayVersion enableInTreeAutoscaling autoscalerOptions"
_GROUP_KEYS = "groupName replicas minReplicas maxReplicas numOfHosts idleTimeoutSeconds"
_POD_KEYS = (
    "affinity dnsConfig dnsPolicy hostNetwork initContainers nodeSelector priority priorityClassName resourceClaims "
    "restartPolicy runtimeClassName schedulerName serviceAccountName terminationGracePeriodSeconds tolerations "
    "topologySpreadConstraints volumes"
)
_CONTAINER_KEYS = "args command envFrom lifecycle ports resources securityContext volumeMounts"
_OTHER_KEYS = (
    "annotations containerEnv disabled image initArgs labels podSecurityContext rayStartParams sidecarContainers"
)


def chart_manifest(top: Section) -> Section:
    top.expect(
        "head worker additionalWorkerGroups image imagePullSecrets common annotations labels",
        ignored="nameOverride fullnameOverride service gcsFaultTolerance",
    )
    values = replace(top, content=_merged(_DEFAULTS, top.content))
    head, others = values.section("head"), values.section("additionalWorkerGroups")
    workers = [(values.section("worker"), "workergroup"), *((others.section(name), name) for name in others.content)]
    spec = {
        **_picked(head, _CLUSTER_KEYS),
        "headGroupSpec": _group(head, values, "ray-head", _CLUSTER_KEYS),
        "workerGroupSpecs": [
            {"groupName": name, **_picked(worker, _GROUP_KEYS), **_group(worker, values, "ray-worker", _GROUP_KEYS)}
            for worker, name in workers
            if worker.content and not worker.flag("disabled")
        ],
    }
    manifest = {"kind": "RayCluster", "metadata": _picked(values, "annotations labels"), "spec": spec}
    return Section(manifest, "the chart's RayCluster", top.context)


def _group(group: Section, values: Section, container_name: str, own_keys: str) -> dict[str, Any]:
    group.expect(f"{own_keys} {_POD_KEYS} {_CONTAINER_KEYS} {_OTHER_KEYS}", ignored="headService template")
    image = (group if group.section("image").content else values).section("image")
    env = [*values.section("common").sections("containerEnv"), *group.sections("containerEnv")]
    container = {
        "name": container_name,
        "image": ":".join(filter(None, [image.text("repository"), image.text("tag")])),
        "imagePullPolicy": image.text("pullPolicy"),
        "env": [variable.content for variable in env],
        **_picked(group, _CONTAINER_KEYS),
    }
    pod = {
        "containers": [container, *(sidecar.content for sidecar in group.sections("sidecarContainers"))],
        "securityContext": group.section("podSecurityContext").content,
        **_picked(values, "imagePullSecrets"),
        **_picked(group, _POD_KEYS),
    }
    parameters = group.section("rayStartParams").content | group.section("initArgs").content
    return {"rayStartParams": parameters, "template": {"metadata": _picked(group, "annotations labels"), "spec": pod}}


def _picked(section: Section, keys: str) -> dict[str, Any]:
    return {key: section.content[key] for key in keys.split() if section.content.get(key) not in (None, "", [], {})}


def _merged(defaults: Any, given: Any) -> Any:
    """As in Helm, a null takes a default away."""
    if not (isinstance(defaults, dict) and isinstance(given, dict)):
        return given
    return defaults | {key: _merged(defaults.get(key), value) for key, value in given.items()}
