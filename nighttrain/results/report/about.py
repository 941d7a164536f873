"""What the run ran on, and with what."""

from collections.abc import Mapping
from typing import Any

from nighttrain.common.redaction import redact
from nighttrain.record import RunRecord
from nighttrain.results.facts import as_text, flattened

MOST_ITEMS = 24
MOST_CHARACTERS = 400


def about(record: RunRecord) -> dict[str, list[tuple[str, str]]]:
    """By heading, names and their values."""
    cluster = {name: value for name, value in record.cluster.items() if not name.startswith("groups")}
    groups = {f"group {group.get('name')}": _group(group) for group in record.cluster.get("groups", [])}
    sections = {
        "Cluster": cluster | groups,
        "Data": record.data,
        "Software and machine": {name: value for name, value in record.environment.items() if name != "installed"},
        "Settings": record.settings,
    }
    return {heading: facts for heading, content in sections.items() if (facts := _listed(content))}


def _group(group: Mapping[str, Any]) -> str:
    fewest, most, gpus = group.get("min_nodes"), group.get("max_nodes"), group.get("gpus_per_node")
    parts = [
        f"{most if fewest == most else f'{fewest}–{most}'} × {group.get('instance_type') or 'node'}",
        group.get("cpus_per_node") and f"{group['cpus_per_node']} CPU",
        gpus and f"{gpus} {group.get('accelerator') or 'GPU'}",
        f"role {group.get('role')}",
    ]
    return ", ".join(filter(None, parts))


def _listed(content: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A report is passed around far more than a record, so this masks secrets once more."""
    texts = [(name, redact(_text(value))) for name, value in flattened(content) if value not in ("", [])]
    return [(name, text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…") for name, text in texts]


def _text(value: Any) -> str:
    if isinstance(value, list):
        more = [f"and {len(value) - MOST_ITEMS:,} more"] if len(value) > MOST_ITEMS else []
        return ", ".join([*map(_text, value[:MOST_ITEMS]), *more])
    return as_text(value)
