"""Anyscale compute configs, in the current schema (`worker_nodes`) and the legacy one (`worker_node_types`)."""

import itertools
import re
from dataclasses import dataclass
from typing import Any

from nighttrain.cluster.files.instance_types import accelerator_name, cloud_of
from nighttrain.cluster.files.model import ClusterFile, FileGroup, Format
from nighttrain.cluster.files.nodes import apply_limit, as_head, new_node, node_range, override_resources, read_roles
from nighttrain.cluster.files.section import Section
from nighttrain.cluster.model import ACCELERATOR_LABEL

DEFAULT_MAX_NODES = 10


@dataclass(frozen=True)
class Schema:
    """The keys that the two schemas spell differently."""

    format: Format
    head: str
    workers: str
    min_nodes: str
    max_nodes: str
    zones: str
    market: str


CURRENT = Schema("anyscale", "head_node", "worker_nodes", "min_nodes", "max_nodes", "zones", "market_type")
LEGACY = Schema(
    "anyscale-legacy", "head_node_type", "worker_node_types", "min_workers", "max_workers", "allowed_azs", "use_spot"
)
_OTHER_SCHEMA = {CURRENT: LEGACY, LEGACY: CURRENT}

_ADVANCED = (
    "advanced_instance_config advanced_configurations_json aws_advanced_configurations_json "
    "gcp_advanced_configurations_json aws_advanced_configurations gcp_advanced_configurations aws gcp"
)
_NODE_KEYS = f"instance_type resources required_resources labels required_labels {_ADVANCED}"
_IS_SPOT = {"ON_DEMAND": False, "SPOT": True, "PREFER_SPOT": True}


def read_anyscale(top: Section, schema: Schema) -> ClusterFile:
    other = _OTHER_SCHEMA[schema]
    top.expect(
        f"{schema.head} {schema.workers} {schema.zones} region max_workers max_resources auto_select_worker_config "
        + _ADVANCED,
        ignored="min_resources min_workers cloud_resource",
        renamed={other.head: schema.head, other.workers: schema.workers, other.zones: schema.zones},
    )
    shared_config = _advanced_config(top)
    head_section = top.section(schema.head)
    head_section.expect(_NODE_KEYS)
    head = as_head(_node(head_section, shared_config), top)

    sections = top.sections(schema.workers)
    max_workers = top.count("max_workers")
    default_max = max_workers if schema is LEGACY and max_workers is not None else DEFAULT_MAX_NODES
    groups = [_worker(section, schema, shared_config, default_max) for section in sections]
    _give_names(groups, sections)
    _apply_limits(groups, top)
    for section, group in zip(sections, groups, strict=True):
        if not section.has(schema.max_nodes):
            top.note(f"{group.name} gives no {schema.max_nodes}, so it may grow to {group.max_nodes} nodes.")
    if top.flag("auto_select_worker_config") or (schema is CURRENT and not top.has(schema.workers)):
        top.note(f"Anyscale would choose workers by itself; nighttrain uses only those listed in {schema.workers}.")
    read_roles(groups, sections, top)

    placement = top.resolved("region", schema.zones)
    zones = [zone for zone in placement.names(schema.zones) if zone != "any"]
    types = [head.instance_type, *(group.instance_type for group in groups)]
    return ClusterFile(
        format=schema.format,
        head=head,
        groups=groups,
        cloud=next((cloud for name in types if name and (cloud := cloud_of(name))), None),
        region=placement.text("region") or _region_of(zones),
        zones=zones,
        max_workers=max_workers,
    )


def _worker(section: Section, schema: Schema, shared_config: dict[str, Any], default_max: int) -> FileGroup:
    other = _OTHER_SCHEMA[schema]
    section.expect(
        f"name role {schema.min_nodes} {schema.max_nodes} {schema.market} {_NODE_KEYS}",
        renamed={other.min_nodes: schema.min_nodes, other.max_nodes: schema.max_nodes, other.market: schema.market},
    )
    group = _node(section, shared_config)
    if group.instance_type is None and group.cpus_per_node is None:
        raise section.error("instance_type", "", "Name one, such as g5.4xlarge, or give required_resources with CPU")
    group.spot = section.flag(schema.market) if schema is LEGACY else bool(section.choice(schema.market, _IS_SPOT))
    group.min_nodes, group.max_nodes = node_range(section, schema.min_nodes, schema.max_nodes, default_max)
    return group


def _node(section: Section, shared_config: dict[str, Any]) -> FileGroup:
    instance_type = section.text("instance_type")
    node = new_node(section, None if instance_type == "custom" else instance_type)
    node.node_config = _advanced_config(section) or shared_config

    required, required_labels = section.section("required_resources"), section.section("required_labels")
    required.expect("CPU GPU cpu gpu accelerator")
    required_labels.expect(ACCELERATOR_LABEL, ignored=" ".join(required_labels.content))
    counts = {key: value for key, value in required.content.items() if key.upper() in ("CPU", "GPU")}
    override_resources(node, Section(counts, required.place, required.context))
    if name := (
        required.text("accelerator") or required_labels.text(ACCELERATOR_LABEL) or node.labels.get(ACCELERATOR_LABEL)
    ):
        node.accelerator = accelerator_name(name)
    override_resources(node, section.section("resources"))
    return node


def _advanced_config(section: Section) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for key in _ADVANCED.split():
        if not (section.record_unresolved(key) and isinstance(section.content[key], str)):
            config |= section.section(key).content
    return config


def _give_names(groups: list[FileGroup], sections: list[Section]) -> None:
    """A group without a name takes its instance type's, as in Anyscale, with a number if that is taken."""
    for group, section in zip(groups, sections, strict=True):
        if (name := section.text("name")) in {other.name for other in groups}:
            raise section.error("name", ", but an earlier group has that name", "Give each group a name of its own")
        group.name = name or ""
    for group in groups:
        base, taken = group.instance_type or "workers", {other.name for other in groups}
        candidates = itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2)))
        group.name = group.name or next(name for name in candidates if name not in taken)


def _apply_limits(groups: list[FileGroup], top: Section) -> None:
    apply_limit(groups, [1] * len(groups), top, "max_workers")
    limits = top.section("max_resources")
    limits.expect("CPU GPU")
    apply_limit(groups, [group.gpus_per_node or 0 for group in groups], limits, "GPU")
    apply_limit(groups, [group.cpus_per_node or 0 for group in groups], limits, "CPU")


def _region_of(zones: list[str]) -> str | None:
    """us-west-2a lies in us-west-2, and us-west1-b in us-west1."""
    match = re.fullmatch(r"([a-z-]+\d+)-?[a-z]", zones[0]) if zones else None
    return match[1] if match else None
