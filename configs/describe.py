"""A plan, in words for the user and as facts for the record."""

import json
from typing import Any

from nighttrain.configs.model import RunSettings
from nighttrain.configs.plan import Plan


def describe_cluster(plan: Plan) -> list[str]:
    rehearsed = {group.name: group for group in plan.layout.groups}
    lines = [f"Cluster file {plan.settings.cluster.file}, scaled down to this machine:"]
    for group in plan.cluster_file.groups:
        here = rehearsed[group.name].describe() if group.name in rehearsed else "left out"
        lines.append(f"  {group.name} ({group.role}): {group.describe()} → {here}")
    if plan.layout.emulated:
        lines.append("  GPUs are logical: the work runs on CPUs, and every figure is emulated.")
    return lines + [f"  {note}" for note in plan.cluster_file.notes]


def describe_data(plan: Plan) -> list[str]:
    if (catalog := plan.catalog) is None:
        return []
    rows = ", ".join(f"{table.num_rows:,} {split}" for split, table in catalog.splits.items())
    name = "a generated set" if catalog.generated else catalog.path
    return [f"Data: {name}; {len(catalog.classes):,} classes; {rows}", *(f"  {note}" for note in catalog.notes)]


def describe_plan(plan: Plan) -> list[str]:
    return [
        f"{plan.preset.name}: {', '.join(plan.preset.stages)}",
        f"Settings: {plan.settings_file or 'the defaults'}",
        f"Storage: {plan.settings.storage.uri}",
        *describe_data(plan),
        *describe_cluster(plan),
    ]


def describe_changes(plan: Plan) -> list[str]:
    defaults = RunSettings().model_dump(mode="json")
    changed = [
        f"  {section}.{key}: {json.dumps(value, ensure_ascii=False)}"
        for section, values in plan.settings.model_dump(mode="json").items()
        for key, value in values.items()
        if value != defaults[section][key]
    ]
    return ["Settings that differ from the defaults:", *changed] if changed else []


def cluster_facts(plan: Plan) -> dict[str, Any]:
    return {
        "provider": plan.settings.cluster.provider,
        "file": plan.settings.cluster.file,
        "trainers": plan.layout.trainers,
        "placement": plan.layout.placement,
        "groups": [group.facts() for group in plan.layout.groups],
        "groups_in_file": [group.facts() for group in plan.cluster_file.groups],
    }
