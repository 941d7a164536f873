"""Tells which format a file has, and reads it."""

from collections.abc import Mapping
from pathlib import Path

from nighttrain.cluster.files.anyscale import CURRENT, LEGACY, read_anyscale
from nighttrain.cluster.files.helm import CHART_KEYS, chart_manifest
from nighttrain.cluster.files.instance_types import InstanceType
from nighttrain.cluster.files.kuberay import read_manifests
from nighttrain.cluster.files.launcher import read_launcher
from nighttrain.cluster.files.model import ClusterFile
from nighttrain.cluster.files.section import ReadContext, Section, shown
from nighttrain.cluster.files.templates import parse_template
from nighttrain.common.yaml_file import only_document, read_text
from nighttrain.errors import InputError

_FORMATS = (
    "Give an Anyscale compute config (with head_node and worker_nodes, or head_node_type and worker_node_types), "
    "a Ray cluster launcher file (with provider and available_node_types), or a KubeRay manifest or Helm values."
)
_SHAPE_KEYS = ["head_node", "worker_nodes", "head_node_type", "worker_node_types", "available_node_types"]
_SETTINGS_KEYS = {"cluster", "storage", "data", "ingest", "train", "checkpoint", "validation", "p2p"}


def read_cluster_file(path: Path, instance_types: Mapping[str, InstanceType] = {}) -> ClusterFile:
    """`instance_types` adds to the known types, or corrects them. An unknown type's resources are None."""
    documents = parse_template(read_text(path, "cluster file"), str(path))
    for content in documents or [{}]:
        if not isinstance(content, dict) or not content:
            problem = "is empty" if content == {} else f"holds {shown(content)}, which is not a mapping"
            raise InputError(f"cluster file {path} {problem}. {_FORMATS}")
    context = ReadContext(path, instance_types)
    if any(content.keys() & {"apiVersion", "kind"} and not content.keys() & _SHAPE_KEYS for content in documents):
        file = read_manifests([Section(content, "", context) for content in documents])
    else:
        file = _read(_unwrap(Section(only_document(documents, str(path)), "", context)))
    file.ignored_keys, file.unresolved = context.ignored_keys, context.unresolved
    file.notes = context.notes + [f"{key} has no value, because {why}." for key, why in context.unresolved.items()]
    return file


def refuse_unknown_resources(file: ClusterFile, path: Path) -> None:
    """The head runs no work, and nor does a group of no nodes, so their types may stay unknown."""
    for group in file.groups:
        if not group.max_nodes or (group.cpus_per_node is not None and group.gpus_per_node is not None):
            continue
        if group.instance_type is None:
            raise InputError(
                f"{path}: the group {group.name} names no instance type. Name one, or give it resources with CPU."
            )
        raise InputError(
            f"{path}: the group {group.name} has the instance type {group.instance_type}, whose CPUs and GPUs are "
            "not known. Correct the name, or describe the type in the setting cluster.instance_types, for example "
            f"--set 'cluster.instance_types={{{group.instance_type}: {{cpus: 48, gpus: 4, accelerator: L4}}}}'"
        )


def _unwrap(top: Section) -> Section:
    """Finds the cluster inside an Anyscale job or service, among those for several clouds, or in a parent chart."""
    if any(key in top.content for key in _SHAPE_KEYS):
        return top
    for key in ("compute_config", "config", "ray-cluster"):
        if isinstance(top.content.get(key), dict):
            top.expect(key, ignored=" ".join(top.content))
            return _unwrap(top.section(key))
    if configs := top.sections("configs"):
        top.expect("configs")
        top.context.ignored_keys += [other.place for other in configs[1:]]
        return configs[0]
    return top


def _read(top: Section) -> ClusterFile:
    keys = top.content.keys()
    if "available_node_types" in keys or isinstance(top.content.get("provider"), dict):
        return read_launcher(top)
    if "worker_node_types" in keys or ("head_node_type" in keys and "worker_nodes" not in keys):
        return read_anyscale(top, LEGACY)
    if keys & {"head_node", "worker_nodes", "auto_select_worker_config"}:
        return read_anyscale(top, CURRENT)
    if keys & CHART_KEYS or (isinstance(top.content.get("image"), dict) and not keys & _SETTINGS_KEYS):
        return read_manifests([chart_manifest(top)])
    for key in keys:
        top.refuse_near_miss(key, _SHAPE_KEYS)
    path = top.context.path
    if top.has("compute_config"):
        raise top.error("compute_config", ", which only names a config", "Give the file of that config itself")
    if keys & _SETTINGS_KEYS:
        raise InputError(
            f"{path} looks like a settings file: it has the key {min(keys & _SETTINGS_KEYS)}. "
            "Give it with --config, and name the cluster file in the setting cluster.file."
        )
    raise InputError(f"{path} describes no nodes: its keys are {shown(list(keys))}. {_FORMATS}")
