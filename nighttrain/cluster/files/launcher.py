"""Ray cluster launcher files: those that `ray up` takes."""

from typing import Any

from nighttrain.cluster.files.instance_types import accelerator_name
from nighttrain.cluster.files.model import ClusterFile, FileGroup
from nighttrain.cluster.files.nodes import apply_limit, as_head, new_node, node_range, override_resources, read_roles
from nighttrain.cluster.files.section import Section
from nighttrain.cluster.files.templates import Unresolved

DEFAULT_MAX_WORKERS = 2
# What Ray launches for a file that names no node types: the head's name, the workers', and their instance type.
_DEFAULT_TYPES = {
    "aws": ("ray.head.default", "ray.worker.default", "InstanceType", "m5.large"),
    "gcp": ("ray_head_default", "ray_worker_small", "machineType", "n1-standard-2"),
}
_PROVIDERS = ("aws", "gcp", "azure", "aliyun", "vsphere", "kuberay", "spark", "local", "external", "fake_multinode")
_TYPE_KEYS = ["InstanceType", "machineType"]


def read_launcher(top: Section) -> ClusterFile:
    single_type = "" if top.has("available_node_types") else "head_node worker_nodes min_workers"
    top.expect(
        f"provider available_node_types head_node_type max_workers idle_timeout_minutes {single_type}",
        ignored="head_node worker_nodes min_workers initial_workers worker_default_node_type",
    )
    provider = top.section("provider")
    provider.expect("type region availability_zone")
    cloud = provider.resolved("type").choice("type", {name: name for name in _PROVIDERS})
    max_workers = top.count("max_workers")
    head_name, types = _node_types(top, cloud) if top.has("available_node_types") else _default_node_types(top, cloud)

    nodes = {name: _node(name, section) for name, section in types.items()}
    for name, node in nodes.items():
        if name == head_name:  # its type makes workers too, but only where the file asks for some
            default_max = 0
        elif max_workers is None:
            default_max = max(types[name].count("min_workers") or 0, DEFAULT_MAX_WORKERS)
        else:
            default_max = max_workers
        node.min_nodes, node.max_nodes = node_range(types[name], "min_workers", "max_workers", default_max)
    groups = [node for name, node in nodes.items() if name != head_name or node.max_nodes]
    apply_limit(groups, [1] * len(groups), top, "max_workers")
    if max_workers is None and sum(group.max_nodes for group in groups) > DEFAULT_MAX_WORKERS:
        top.note(
            f"The file has no top-level max_workers. `ray up` would launch at most {DEFAULT_MAX_WORKERS} workers, "
            "but nighttrain lets each group reach its own maximum."
        )
    read_roles(groups, [types[group.name] for group in groups], top)

    provider = provider.resolved("region", "availability_zone")
    idle_minutes = top.resolved("idle_timeout_minutes").amount("idle_timeout_minutes")
    return ClusterFile(
        format="ray-launcher",
        head=as_head(nodes[head_name], top),
        groups=groups,
        cloud=cloud,
        region=provider.text("region"),
        zones=provider.names("availability_zone"),
        idle_timeout_s=None if idle_minutes is None else idle_minutes * 60,
        max_workers=max_workers,
    )


def _node_types(top: Section, cloud: str | None) -> tuple[str, dict[str, Section]]:
    types = top.section("available_node_types")
    if not types.content:
        raise top.error("available_node_types", "", "Add a node type for the head, and one for each group of workers")
    for name in types.content:
        if isinstance(name, Unresolved):
            raise top.error("available_node_types", f", and in {name} {name.reason}", "Set it, or write the name out")
    head_name = top.text("head_node_type") or ("ray_head_default" if cloud == "gcp" else "ray.head.default")
    if head_name not in types.content:
        raise top.error("head_node_type", "", f"Name one of available_node_types: {', '.join(types.content)}")
    return head_name, {name: types.section(name) for name in types.content}


def _default_node_types(top: Section, cloud: str | None) -> tuple[str, dict[str, Section]]:
    """For a minimal file, and for one from before Ray 2, whose `head_node` and `worker_nodes` are node configs."""
    if cloud == "local":
        raise top.section("provider").error(
            "type",
            ", so the file does not say what its machines have",
            "After `ray up`, set cluster.provider=attach and cluster.address, and no cluster.file",
        )
    if cloud not in _DEFAULT_TYPES:
        raise top.error(
            "available_node_types",
            ", and only the providers aws and gcp have defaults",
            "List the node types, each with its resources",
        )
    head_name, worker_name, type_key, instance_type = _DEFAULT_TYPES[cloud]

    def node_type(key: str, **counts: Any) -> Section:
        config = top.section(key).content
        if not config:
            top.note(f"The file names no node types, so its {key} is Ray's default, {instance_type}.")
        return Section({"node_config": config or {type_key: instance_type}, **counts}, "", top.context)

    workers = node_type("worker_nodes", min_workers=top.content.get("min_workers"))
    return head_name, {head_name: node_type("head_node"), worker_name: workers}


def _node(name: str, section: Section) -> FileGroup:
    section.expect(
        "node_config resources labels role min_workers max_workers",
        renamed={"min_nodes": "min_workers", "max_nodes": "max_workers"},
    )
    config = section.section("node_config")
    node = new_node(section, _instance_type(config))
    node.name = name
    if config.has("acceleratorType"):  # GCP's key for a TPU
        node.gpus_per_node, node.custom_resources["TPU"] = 0, 1
    if attached := config.sections("guestAccelerators"):
        for entry in attached:
            entry.expect("acceleratorType acceleratorCount")
        node.gpus_per_node = sum(entry.count("acceleratorCount") or 0 for entry in attached)
        node.accelerator = accelerator_name(_gcp_name(attached[0], "acceleratorType") or "") or None
    override_resources(node, section.section("resources"))
    if node.instance_type is None and node.cpus_per_node is None and not config.has("LaunchTemplate"):
        raise config.error("InstanceType", "", "Name one (machineType on GCP), or give resources with CPU")
    section.record_unresolved("node_config")
    node.node_config = config.content
    node.spot = _is_spot(config)
    return node


def _instance_type(config: Section) -> str | None:
    for key in config.content:
        if key not in (*_TYPE_KEYS, "guestAccelerators", "acceleratorType"):
            config.refuse_near_miss(key, [*_TYPE_KEYS, "guestAccelerators"])
    return (
        config.text("InstanceType")
        or _gcp_name(config, "machineType")
        or config.text("acceleratorType")
        or config.section("azure_arm_parameters").text("vmSize")
    )


def _gcp_name(section: Section, key: str) -> str | None:
    """GCP takes a name or a path to it. A template for the path's project or zone need not have a value."""
    value = section.content.get(key)
    name = value.rpartition("/")[2] if isinstance(value, str) else ""
    return name if name and "}}" not in name else section.text(key)


def _is_spot(config: Section) -> bool:
    config = config.resolved("InstanceMarketOptions", "scheduling")
    if (config.section("InstanceMarketOptions").text("MarketType") or "").lower() == "spot":
        return True
    # Ray's own examples write GCP's mapping as a list.
    is_list = isinstance(config.content.get("scheduling"), list)
    options = config.sections("scheduling") if is_list else [config.section("scheduling")]
    return any(option.flag("preemptible") or option.text("provisioningModel") == "SPOT" for option in options)
