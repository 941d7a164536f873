"""A job that says what every node has. Its arguments are package names. It runs on old Pythons too."""

from __future__ import annotations

import json
import sys
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nighttrain.cluster.machine import PROBE_MARK, describe_machine, installed_packages
from nighttrain.cluster.ray_versions import FOR_JOBS, moved


def describe(packages: list[str]) -> dict[str, Any]:
    return {"machine": describe_machine(packages), "installed": installed_packages(), "moved": moved(FOR_JOBS)}


def main(packages: list[str]) -> None:
    ray.init()
    nodes = [node for node in ray.nodes() if node["Alive"]]
    task: Any = ray.remote(num_cpus=0)(describe)
    answers = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(packages)
        for node in nodes
    ]
    found = []
    for node, answer in zip(nodes, answers):  # noqa: B905 (an old Python has no `strict`)
        name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
        about = {
            "name": name,
            "labels": node.get("Labels", {}),
            "is_head": "node:__internal_head__" in node["Resources"],
        }
        try:
            found.append({**about, **ray.get(answer)})
        except RayError as error:
            if any(one["NodeID"] == node["NodeID"] and one["Alive"] for one in ray.nodes()):  # or it was scaled away
                found.append({**about, "error": str(error).strip().splitlines()[-1][:300]})
    print(PROBE_MARK + json.dumps(found), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
