"""What a stage ran with. Whatever differs between a good run and a bad one may be the cause."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from nighttrain.common.verdict import Difference
from nighttrain.record import FINDINGS, GPU_UUIDS, RAN_WITH, RunRecord, StageResult
from nighttrain.results.series import setting

IDENTIFYING_DETAILS = ("decoder",)
_TRAINING = ("train", "checkpoint", "validation", "data", "tracking")
SECTIONS = {
    "ingest": ("ingest", "data"),
    "sizing": ("ingest", "sizing", "data"),
    "train": _TRAINING,
    "validate": _TRAINING,
    "sendrecv": ("p2p",),
    "signal": ("p2p",),
    "collectives": ("p2p",),
}
ENVIRONMENT = ("driver", "gpu", "cpu_model", "cpus", "memory_gib", "python", "git_commit", "code_digest", "platform")
MOST_CHARACTERS = 80


def facts(record: RunRecord, stage: StageResult) -> dict[str, str]:
    """The likelier causes come first."""
    sections = [*SECTIONS.get(stage.name, ()), "code", "cluster"]
    if (provider := record.cluster.get("provider")) in record.settings:  # it has a section of its own
        sections.append(provider)
    environment, groups = record.environment, record.cluster.get("groups", [])
    found: dict[str, Any] = {f"{finding}:": "yes" for one in record.stages for finding in one.details.get(FINDINGS, [])}
    found |= {name: stage.details.get(name) for name in IDENTIFYING_DETAILS}
    found |= stage.details.get(RAN_WITH, {})
    found["job"] = setting(record, f"jobs.{stage.name}")
    found |= {section: record.settings.get(section) for section in sections}
    found |= environment.get("packages", {})
    on_nodes = environment.get("installed", {}).values()
    for name in sorted({name for packages in on_nodes for name in packages}):
        found[name] = ", ".join(sorted({packages[name] for packages in on_nodes if name in packages}))
    found |= record.cluster.get("observed", {})
    found |= {f"instance type of {group.get('name')}": group.get("instance_type") for group in groups}
    if "data" in sections:
        found |= {f"data {name}": record.data.get(name) for name in ("fingerprint", "rows", "layout", "text")}
    # What a stage found on its own devices beats what one node said before the first stage.
    found |= {name.replace("_", " "): environment.get(name) for name in (*ENVIRONMENT, "host") if not found.get(name)}
    return {name: as_text(value) for name, value in flattened(found)}


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[Difference]:
    return [
        _difference(what, before.get(what), after.get(what))
        for what in {**after, **before}
        if before.get(what) != after.get(what)
    ]


def _difference(what: str, before: str | None, after: str | None) -> Difference:
    if what.endswith(":"):  # a finding
        before, after = before or "no", after or "no"
    if what == GPU_UUIDS and before and after:  # only those that went, and those that came
        old, new = set(before.split(", ")), set(after.split(", "))
        before, after = _first_of(old - new), _first_of(new - old)
    return Difference(what=what, before=_brief(before), after=_brief(after))


def _first_of(names: set[str]) -> str | None:
    return f"{min(names)} and {len(names) - 1} more" if len(names) > 1 else min(names, default=None)


def flattened(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted names, without the nulls."""
    for name, value in content.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _brief(value: str | None) -> str:
    if value is None:
        return "none"
    return value if len(value) <= MOST_CHARACTERS else f"…{value[1 - MOST_CHARACTERS :]}"
