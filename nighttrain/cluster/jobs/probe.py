"""A job that says what every node has. Its arguments are package names. It runs on old Pythons too."""

from __future__ import annotations

import contextlib
import json
import sys
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nighttrain.cluster.machine import PROBE_MARK, describe_machine


def main(packages: list[str]) -> None:
    ray.init()
    nodes = [node for node in ray.nodes() if node["Alive"]]
    describe: Any = ray.remote(num_cpus=0)(describe_machine)
    answers = [
        describe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            packages
        )
        for node in nodes
    ]
    found = []
    for node, answer in zip(nodes, answers):  # noqa: B905 (an old Python has no `strict`)
        with contextlib.suppress(RayError):  # the node has left meanwhile
            is_head = "node:__internal_head__" in node["Resources"]
            found.append({"labels": node.get("Labels", {}), "is_head": is_head, "machine": ray.get(answer)})
    print(PROBE_MARK + json.dumps(found), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
