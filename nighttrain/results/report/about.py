"""What the run ran on, and with what."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from nighttrain.record import RunRecord
from nighttrain.redaction import redact

MOST_ITEMS = 24
MOST_CHARACTERS = 400


def about(record: RunRecord) -> dict[str, list[tuple[str, str]]]:
    """By heading, names and their values."""
    cluster = {name: value for name, value in record.cluster.items() if not name.startswith("groups")}
    groups = {f"group {group.get('name')}": _group(group) for group in record.cluster.get("groups", [])}
    sections = {
        "Cluster": cluster | groups,
        "Data": record.data,
        "Software and machine": record.environment,
        "Settings": record.settings,
    }
    return {heading: facts for heading, content in sections.items() if (facts := list(_flattened(content)))}


def _group(group: Mapping[str, Any]) -> str:
    fewest, most, gpus = group.get("min_nodes"), group.get("max_nodes"), group.get("gpus_per_node")
    parts = [
        f"{most if fewest == most else f'{fewest}–{most}'} × {group.get('instance_type') or 'node'}",
        group.get("cpus_per_node") and f"{group['cpus_per_node']} CPU",
        gpus and f"{gpus} {group.get('accelerator') or 'GPU'}",
        f"role {group.get('role')}",
    ]
    return ", ".join(filter(None, parts))


def _flattened(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in content.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value not in (None, "", []):
            text = redact(_text(value))  # a report is passed around far more than a record
            yield f"{prefix}{name}", text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…"


def _text(value: Any) -> str:
    if isinstance(value, list):
        more = [f"and {len(value) - MOST_ITEMS:,} more"] if len(value) > MOST_ITEMS else []
        return ", ".join([*map(_text, value[:MOST_ITEMS]), *more])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
