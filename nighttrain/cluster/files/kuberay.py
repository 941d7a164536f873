"""KubeRay's manifests: a RayCluster, or a RayJob, RayCronJob or RayService that holds one."""

import json
import re
from dataclasses import replace
from typing import Any

from nighttrain.cluster.files import pods
from nighttrain.cluster.files.model import ClusterFile, FileGroup, FileHead
from nighttrain.cluster.files.nodes import IDLE_HEAD, new_node, read_roles
from nighttrain.cluster.files.roles import ROLE_LABEL
from nighttrain.cluster.files.section import LARGEST_COUNT, Section
from nighttrain.cluster.model import ACCELERATOR_LABEL, SUBCLUSTER_LABEL
from nighttrain.errors import InputError

HEAD_GROUP = "head"
_ON_EVERY_CLUSTER = {"ray.io/node-type", "ray.io/group", "ray.io/is-ray-node"}
"""Labels that KubeRay adds to pods, and that do not say whose they are."""
IDLE_TIMEOUT_S = 60  # KubeRay's default
_CLUSTER_AT = {
    "RayCluster": ["spec"],
    "RayJob": ["spec", "rayClusterSpec"],
    "RayCronJob": ["spec", "jobTemplate", "rayClusterSpec"],
    "RayService": ["spec", "rayClusterConfig"],
}
_GPU_RESOURCE = re.compile(r"gpu$|^nvidia\.com/mig-")
_OTHER_ACCELERATORS = {"google.com/tpu": "TPU", "aws.amazon.com/neuroncore": "neuron_cores"}


def read_manifests(documents: list[Section]) -> ClusterFile:
    """What is not needed for the shape is left as it is. The API server judges it before a launch."""
    objects = [item for one in documents for item in (one.sections("items") if one.has("items") else [one])]
    holders = [one for one in objects if one.text("kind") in _CLUSTER_AT]
    if not holders:
        kinds = ", ".join(dict.fromkeys(one.text("kind") or "an object of no kind" for one in objects)) or "nothing"
        raise InputError(
            f"{documents[0].context.path} is a Kubernetes manifest without a RayCluster, RayJob or RayService. "
            f"It holds: {kinds}."
        )
    top = next((one for one in holders if _cluster_spec(one).content), holders[0])
    file = _read_cluster(top, _cluster_spec(top))
    for other in objects:
        kind, name = other.text("kind"), other.section("metadata").text("name")
        if kind == "ConfigMap" and name:
            file.config_maps[name] = {key: value for key, value in other.content.items() if value is not None}
        elif kind == "Service":
            file.service_selectors.append(selector := other.section("spec").section("selector").content)
            if selector and selector.keys() <= _ON_EVERY_CLUSTER:
                top.note(
                    f"The file's Service {name} would select nighttrain's pods too. Add ray.io/cluster to its selector."
                )
            else:
                top.note(f"The file's Service {name} is not used, and the pods lose the labels that it selects.")
        elif other is not top:
            top.note(f"The file's {kind} {name} is not used. If the pods need it, apply it yourself.")
    return file


def _cluster_spec(top: Section) -> Section:
    for key in _CLUSTER_AT[str(top.text("kind"))]:
        top = top.section(key)
    return top


def _read_cluster(top: Section, spec: Section) -> ClusterFile:
    _refuse_slips(spec, "headGroupSpec workerGroupSpecs enableInTreeAutoscaling")
    if not spec.section("headGroupSpec").content:
        raise spec.error("headGroupSpec", ", so the file describes no cluster", "Give the file of the RayCluster")
    sections, groups = spec.sections("workerGroupSpecs"), list[FileGroup]()
    for section in sections:
        _refuse_slips(section, "groupName replicas minReplicas maxReplicas numOfHosts rayStartParams template")
        name = section.text("groupName")
        if name is None or name in [group.name for group in groups]:
            raise section.error("groupName", "", "Give each group a name of its own")
        groups.append(group := _node(name, section))
        group.min_nodes, group.max_nodes = _node_range(section, spec.flag("enableInTreeAutoscaling"))

    head = _node(HEAD_GROUP, spec.section("headGroupSpec"))
    has_gpu_workers = any(group.max_gpus for group in groups)
    head_works = not has_gpu_workers and bool(head.gpus_per_node or not any(group.max_nodes for group in groups))
    if head_works:
        if HEAD_GROUP in [group.name for group in groups]:
            raise spec.error("workerGroupSpecs", f", with a group called {HEAD_GROUP}", "Rename that group")
        top.note(f"No worker group has {'GPUs' if head.gpus_per_node else 'pods'}, so the head runs work too.")
        head.min_nodes = head.max_nodes = 1
        groups, sections = [head, *groups], [spec.section("headGroupSpec"), *sections]
    elif head.gpus_per_node:
        top.note(IDLE_HEAD)
    read_roles(groups, [_with_labels(section) for section in sections], top)

    idle_timeout_s = spec.section("autoscalerOptions").amount("idleTimeoutSeconds")
    about = top.section("metadata")
    metadata = {key: about.section(key).content for key in ("labels", "annotations")}
    return ClusterFile(
        format="kuberay",
        cloud="kubernetes",
        head=FileHead(**head.model_dump(include=set(FileHead.model_fields)), runs_work=head_works),
        groups=groups,
        idle_timeout_s=IDLE_TIMEOUT_S if idle_timeout_s is None else idle_timeout_s,
        namespace=about.resolved("namespace").text("namespace"),
        manifest=_as_kubectl_reads({"metadata": metadata, "spec": spec.content}),
    )


def _refuse_slips(section: Section, keys: str) -> None:
    for key in section.content.keys() - keys.split():
        section.refuse_near_miss(key, keys.split())


def _node_range(group: Section, autoscales: bool) -> tuple[int, int]:
    least, most, replicas = group.count("minReplicas") or 0, group.count("maxReplicas"), group.count("replicas") or 0
    if most is None or most == LARGEST_COUNT:  # KubeRay's way to say that there is no limit
        most = max(least, replicas, 1)
        if autoscales:
            group.note(f"The group {group.text('groupName')} has no maxReplicas, so it is held to {most}.")
    if least > most:
        raise group.error("minReplicas", f", above maxReplicas ({most})", "Lower it, or raise maxReplicas")
    if not autoscales:
        least = most = min(max(replicas, least), most)
    hosts = 0 if group.flag("suspend") else group.count("numOfHosts") or 1
    return least * hosts, most * hosts


def _node(name: str, group: Section) -> FileGroup:
    pod = group.section("template").section("spec")
    if not (containers := pod.sections("containers")):
        raise pod.error("containers", "", "Add the container that runs Ray")
    _refuse_slips(containers[0], "resources")
    resources = containers[0].section("resources")
    _refuse_slips(resources, "limits requests")
    limits, requests = resources.section("limits"), resources.section("requests")

    types = pods.instance_types(pod)
    node = new_node(_with_labels(group), types[0] if len(types) == 1 else None)
    node.name, node.node_config = name, _as_kubectl_reads(group.content)
    stated = _stated_resources(group)

    def given(key: str) -> int | None:
        return pods.quantity(limits, key) or pods.quantity(requests, key)

    gpus = [given(key) for key in sorted({*limits.content, *requests.content}) if _GPU_RESOURCE.search(key)]
    node.gpus_per_node = stated.pop("gpu", next(filter(None, gpus), 0))
    node.memory_bytes = stated.pop("memory", given("memory"))
    if (cpus := stated.pop("cpu", given("cpu"))) is None:
        cpus = node.cpus_per_node or max(1, node.gpus_per_node)
        if name != HEAD_GROUP:
            group.note(f"The group {name} asks for no CPUs, so each of its pods counts as {cpus}.")
    node.cpus_per_node = cpus
    others = {kind: amount for key, kind in _OTHER_ACCELERATORS.items() if (amount := given(key))}
    node.custom_resources = {**others, **stated}
    typed = [key.partition(":")[2] for key in stated if key.startswith("accelerator_type:")]
    accelerator = node.labels.get(ACCELERATOR_LABEL) or next(iter(typed), None) or pods.accelerator(pod)
    node.accelerator = accelerator if node.gpus_per_node else None
    return node


def _stated_resources(group: Section) -> dict[str, int]:
    """What Ray is told that a pod has, which overrides what its container asks for."""
    parameters, stated = group.section("rayStartParams"), {}
    for section in (_mapping_in(parameters, "resources"), group.section("resources")):
        for key in filter(section.has, section.content):
            stated[key.lower() if key.lower() in ("cpu", "gpu", "memory") else key] = pods.quantity(section, key) or 0
    for key, parameter in {"cpu": "num-cpus", "gpu": "num-gpus", "memory": "memory"}.items():
        if (amount := pods.quantity(parameters, parameter)) is not None:
            stated.setdefault(key, amount)
    return stated


def _with_labels(group: Section) -> Section:
    """The group, with all of its Ray labels under `labels`. Helm values can give a role only as a pod's label."""
    of_pod = group.section("template").section("metadata").section("labels").content
    labels = {key: of_pod[key] for key in (ROLE_LABEL, SUBCLUSTER_LABEL) if key in of_pod}
    labels |= _mapping_in(group.section("rayStartParams"), "labels").content | group.section("labels").content
    return replace(group, content={"labels": labels})


def _mapping_in(parameters: Section, key: str) -> Section:
    """A parameter of `ray start`: JSON that is quoted for the shell, or `key=value,key=value`."""
    text = str(parameters.content.get(key) or "").strip("'\"` \n").replace("\\", "")
    try:
        pairs = json.loads(text) if "{" in text else [pair.split("=") for pair in text.split(",") if pair]
        return Section(dict(pairs), parameters.dotted(key), parameters.context)
    except (ValueError, TypeError):
        raise parameters.error(key, "", """Write JSON in two pairs of quotes, such as '"{\\"a\\": 1}"'""") from None


def _as_kubectl_reads(value: Any, key: str = "") -> Any:
    """A key without a value is absent, and a file's mode such as 0755 is octal."""
    if isinstance(value, dict):
        return {name: _as_kubectl_reads(item, name) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_as_kubectl_reads(item) for item in value]
    is_mode = key in ("defaultMode", "mode") and re.fullmatch(r"0o?[0-7]{3,4}", str(value))
    return int(value, 8) if is_mode else value
