"""Asks the nodes of a cluster what they have, and refuses one on which stages would fail."""

import json
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.jobs.shipping import runtime_env
from nighttrain.cluster.machine import PROBE_MARK
from nighttrain.cluster.model import NodeGroup
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.ray_versions import describe_moved
from nighttrain.cluster.requirements import applicable, node_requirements
from nighttrain.cluster.spec import NodeChecks
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.storage import Location, retry

OLDEST_PYTHON = Version("3.11")
LEAST_SHM_GIB = 1
"""What NVIDIA advises for NCCL. Docker and Kubernetes give 64 MiB, with which Ray also keeps its objects on disk."""
HEAD = "the head"
Machine = dict[str, Any]


def inspect_nodes(api: JobsApi, plan: ClusterPlan, timeout_s: float) -> Machine:
    """Returns what a trainer's node has, for the record. From now on `api` installs `code.packages`, if need be."""
    theirs, deadline = applicable(plan.packages), time.monotonic() + timeout_s
    wanted = theirs + node_requirements()
    names = [requirement.name for requirement in wanted]
    nodes = _probe(api, "probe", names, timeout_s)
    if any(problem for node in nodes if "machine" in node for problem in _unmet(node["machine"], theirs)):
        check_nodes(nodes, plan, node_requirements())
        api.pip_packages = plan.packages
        nodes = _probe(api, "probe", names, deadline - time.monotonic())
    machine = check_nodes(nodes, plan, wanted)
    groups = [(plan.layout.group_of(node["labels"]), node) for node in nodes]
    installed = {group.name if group else HEAD: node["installed"] for group, node in groups if group or node["is_head"]}
    return machine | {"installed": installed}


def try_nodes(api: JobsApi, plan: ClusterPlan, folder: Location, data: Location | None, timeout_s: float) -> None:
    """Each node uses `folder`, reads the file `data`, and starts CUDA if the run needs its GPUs."""
    groups, stored = plan.layout.groups, folder / "probe"
    retry(lambda: stored.write_bytes(b""))
    with_gpus = [group.selector for group in groups if _uses_gpus(group) and not plan.layout.emulated]
    checks = NodeChecks(stored=stored, data=data, nodes=[group.selector for group in groups], gpu_nodes=with_gpus)
    raise_problems(_probe(api, "node_checks", [checks.model_dump_json()], timeout_s), plan)
    retry(folder.delete_folder)


def raise_problems(failed: list[dict[str, Any]], plan: ClusterPlan) -> None:
    places: dict[str, set[str]] = defaultdict(set)
    for node in failed:
        places[node["problem"]].add(node["name"])
    if failed:
        error = InputError if any(node["kind"] == "input" for node in failed) else InfrastructureError
        raise error(f"Not every node is ready: {_listed(places)}.{_way_out(plan)}")


def _uses_gpus(group: NodeGroup | None) -> bool:
    return bool(group and group.gpus_per_node and group.role != "data")


def _listed(places: dict[str, set[str]]) -> str:
    return "; ".join(f"{problem} (on {', '.join(sorted(names))})" for problem, names in places.items())


def _way_out(plan: ClusterPlan) -> str:
    if plan.settings.is_rehearsal:
        return " To rehearse on CPUs, set cluster.logical_gpus=true."
    return ""


def check_nodes(nodes: list[dict[str, Any]], plan: ClusterPlan, wanted: list[Requirement]) -> Machine:
    layout = plan.layout
    places: dict[str, set[str]] = defaultdict(set)
    machines: dict[str, Machine] = {}
    for node in nodes:
        group = layout.group_of(node["labels"])
        if group or node["is_head"]:
            name = group.name if group else HEAD
            if "error" in node:
                raise InfrastructureError(f"the node {node['name']} did not say what it has: {node['error']}")
            machines[name] = node["machine"]
            for problem in _problems(node["machine"], wanted, None if layout.emulated else group):
                places[problem].add(name)
            if node.get("moved"):
                places[describe_moved(node["machine"]["packages"]["ray"], node["moved"])].add(name)
    if places:
        fix = _way_out(plan) or " Fix that in the nodes' image."
        raise InputError(f"The cluster cannot run nighttrain's jobs: {_listed(places)}.{fix}")
    if not machines:
        raise InfrastructureError("no node said what it has")
    return machines.get(layout.groups[0].name) or next(iter(machines.values()))


def _problems(machine: Machine, wanted: list[Requirement], group: NodeGroup | None) -> Iterator[str]:
    """`group` is None for the head, and in an emulation."""
    if Version(machine["python"].rstrip("+")) < OLDEST_PYTHON:
        yield f"it has Python {machine['python']}, and needs {OLDEST_PYTHON} or later"
    yield from _unmet(machine, wanted)
    if group and (shm_gib := machine.get("shm_gib")) and shm_gib < LEAST_SHM_GIB:
        yield (
            f"/dev/shm has {shm_gib * 1024:.0f} MiB, and needs at least {LEAST_SHM_GIB} GiB; give Docker --shm-size, "
            "or give the pod an emptyDir with medium Memory there"
        )
    if _uses_gpus(group) and not machine["gpu"]:
        yield "Ray offers GPUs, but nvidia-smi finds none; if they are logical, set cluster.logical_gpus=true"


def _unmet(machine: Machine, wanted: list[Requirement]) -> Iterator[str]:
    versions = machine["packages"]
    if missing := [f"{one.name}{one.specifier}" for one in wanted if versions[one.name] is None]:
        yield f"it lacks {', '.join(missing)}"
    for one in wanted:
        if versions[one.name] and not one.specifier.contains(versions[one.name], prereleases=True):
            yield f"it has {one.name} {versions[one.name]}, and needs {one.specifier}"


def _probe(api: JobsApi, module: str, arguments: list[str], timeout_s: float) -> list[dict[str, Any]]:
    job_id, deadline = f"probe-{uuid.uuid4().hex[:6]}", time.monotonic() + timeout_s
    api.submit(job_id, api.command(f"nighttrain.cluster.jobs.{module}", *arguments), runtime_env(api, None))
    while not (status := api.status(job_id)).has_ended:
        if time.monotonic() > deadline:
            raise InfrastructureError(
                f"the nodes did not say what they have within {timeout_s:.0f} s: {status.message}"
            )
        time.sleep(0.5)
    log = api.job_log(job_id, status.node_id).decode(errors="replace") if status.node_id else ""
    if PROBE_MARK not in log:
        last_line = (log.strip() or status.message).rpartition("\n")[2]
        if api.pip_packages and status.node_id is None:
            reason = " ".join(status.message.split())[-600:]
            raise InputError(f"code.packages: Ray could not install {', '.join(api.pip_packages)}: {reason}")
        if not re.search(r"not found|No such file|No module named|Version mismatch|SyntaxError", log):
            raise InfrastructureError(f"the nodes did not say what they have: {last_line}")
        raise InputError(
            f"The cluster cannot run a job with `{api.python}`: {last_line}. "
            "Set cluster.python to the interpreter that runs Ray there."
        )
    nodes: list[dict[str, Any]] = json.loads(log.partition(PROBE_MARK)[2].partition("\n")[0])
    return nodes
