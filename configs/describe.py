"""A plan, in words for the user and as facts for the record."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from nighttrain.common.text import count
from nighttrain.configs.model import SECTIONS, RunSettings
from nighttrain.configs.plan import Plan

MOST_NAMES = 40


def describe_cluster(plan: Plan) -> list[str]:
    cluster, cluster_plan = plan.settings.cluster, plan.cluster
    if cluster.is_rehearsal and cluster_plan.file:
        rehearsed = {group.name: group.describe() for group in plan.layout.groups}
        lines = [f"Cluster file {cluster.file}, scaled down to this machine:"]
        lines += [
            f"  {group.name} ({group.role}): {group.describe()} → {rehearsed.get(group.name, 'left out')}"
            for group in cluster_plan.file.groups
        ]
    else:
        lines = [f"Cluster: {cluster.address or cluster.file} ({cluster.provider})"]
        lines += [f"  {group.name} ({group.role}): {group.describe()}" for group in plan.layout.groups]
    if plan.layout.emulated:
        lines.append("  GPUs are logical: the work runs on CPUs, and every figure is emulated.")
    return lines + [f"  {note}" for note in cluster_plan.notes]


def describe_limits(plan: Plan) -> str:
    file, hours = plan.cluster.file, (plan.lifetime_s - plan.cluster.queue_s) / 3600
    head = 0 if file and file.head.runs_work and plan.layout.trainers else 1  # or it is among the groups
    nodes = (1 if plan.settings.cluster.is_rehearsal else head) + sum(group.max_nodes for group in plan.layout.groups)
    limits = (
        f"At most {count(nodes, 'node')}, the head included, for {hours:.1f} h by the deadlines: "
        f"{nodes * hours:,.1f} node-hours"
    )
    if plan.settings.cluster.is_rehearsal and file:
        used = {group.name for group in plan.layout.groups}
        in_file = head + sum(group.max_nodes for group in file.groups if group.name in used)
        return f"{limits} ({count(in_file, 'node')} and {in_file * hours:,.1f} node-hours at the file's full size)."
    return f"{limits}."


def describe_data(plan: Plan) -> list[str]:
    if (catalog := plan.catalog) is None:
        return []
    if catalog.pending:
        new = count(len(catalog.pending), "new shard")
        return [f"Data: {catalog.path}; {new}, which the cluster will index before the first stage that reads them"]
    rows = ", ".join(f"{table.num_rows:,} {split}" for split, table in catalog.splits.items())
    name = "a generated set" if catalog.generated else catalog.path
    return [f"Data: {name}; {len(catalog.classes):,} classes; {rows}", *(f"  {note}" for note in catalog.notes)]


def describe_text(plan: Plan) -> list[str]:
    if (corpus := plan.corpus) is None:
        return []
    size = f"{count(len(corpus.files), 'file')}, {sum(file.bytes for file in corpus.files) / 1e6:,.1f} MB"
    held_out = f"; {corpus.held_below:.0%} is held out for validation" if corpus.held_below else ""
    return [f"Text: {'generated' if corpus.generated else corpus.path}; {size}{held_out}"]


def describe_code(plan: Plan) -> list[str]:
    if (project := plan.project) is None:
        return []
    staying = defaultdict(list)
    for path, reason in project.left_out.items():
        staying[reason].append(path)
    installed = ", ".join(f"{name} {version}" for name, version in plan.cluster.installed.items())
    return [
        f"Code: {project.folder}",
        *([f"  Installed for it: {installed}"] if installed else []),
        f"  Goes to the nodes: {_names(project.files, project.folder)}",
        *(f"  Stays ({reason}): {_names(paths, project.folder)}" for reason, paths in sorted(staying.items())),
    ]


def _names(paths: list[Path], folder: Path) -> str:
    """Those nearest the top come first."""
    names = [str(path.relative_to(folder)) for path in sorted(paths, key=lambda path: (len(path.parts), path))]
    shown = ", ".join(name if name.isprintable() else ascii(name) for name in names[:MOST_NAMES])
    return shown if len(names) <= MOST_NAMES else f"{shown} and {len(names) - MOST_NAMES:,} more"


def describe_plan(plan: Plan) -> list[str]:
    return [
        f"{plan.preset.name}: {', '.join(plan.stages)}",
        f"Settings: {plan.settings_file or 'the defaults'}",
        f"Storage: {plan.settings.storage.uri}",
        *([f"  {plan.storage_note}"] if plan.storage_note else []),
        *describe_data(plan),
        *describe_text(plan),
        *describe_code(plan),
        *describe_cluster(plan),
    ]


def describe_changes(plan: Plan) -> list[str]:
    defaults, shown = RunSettings().model_dump(mode="json"), plan.settings.shown()
    changed = [
        f"  {section}.{key}: {json.dumps(value, ensure_ascii=False)}"
        for section in [*SECTIONS, "jobs"]
        for key, value in shown[section].items()
        if value != defaults[section].get(key)
    ]
    return ["Settings that differ from the defaults:", *changed] if changed else []


def cluster_facts(plan: Plan) -> dict[str, Any]:
    return {
        "provider": plan.settings.cluster.provider,
        "file": plan.settings.cluster.file,
        "trainers": plan.layout.trainers,
        "placement": plan.layout.placement,
        "groups": [group.facts() for group in plan.layout.groups],
        "groups_left_out": [group.facts() for group in plan.layout.left_out],
        "groups_in_file": [group.facts() for group in (plan.cluster.file.groups if plan.cluster.file else [])],
    }
