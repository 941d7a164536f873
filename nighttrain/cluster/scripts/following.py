"""Follows a job's commands to their end, says that they are alive, and leaves nothing of them behind."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from typing import Any

import ray
from ray.exceptions import RayError

from nighttrain.cluster.jobs.nodes import node_names
from nighttrain.cluster.scripts import node
from nighttrain.cluster.scripts.failures import stack_of
from nighttrain.cluster.scripts.launchers import Poll, on_node
from nighttrain.cluster.scripts.observations import Observations
from nighttrain.cluster.scripts.observer.config import Config
from nighttrain.common.text import count
from nighttrain.progress import Progress, RankStatus

POLL_S = 0.5
PROGRESS_EVERY_S = 2
AFTER_A_FAILURE_S = 5
"""The other ranks get this long to say what happened to them."""
STACKS_AHEAD_S = 20
"""The task ends a job that stalls or is overdue. Its stacks are taken this long before."""
NODE_ANSWER_S = 20


def follow(poll: Poll, seen: Observations, config: Config, commands: int, stall_s: float, ends_at: float) -> None:
    """Returns once each command has ended, or soon after the first has failed."""
    last_sign = time.time()
    last_told = stacks_taken = 0.0
    give_up = math.inf
    while len(seen.exits) < commands and time.time() < give_up:
        time.sleep(POLL_S)
        updates = poll()
        if any([seen.add(*pair) for pair in updates.items()]):  # noqa: C419 (each one must be added)
            last_sign = time.time()
        now = time.time()
        if any(seen.exits.values()):
            give_up = min(give_up, now + AFTER_A_FAILURE_S)
        if last_sign > last_told and now > last_told + PROGRESS_EVERY_S:
            last_told = now
            Progress(text=_state(seen)).emit()
        is_due = now > min(last_sign + max(stall_s - STACKS_AHEAD_S, stall_s / 2), ends_at - STACKS_AHEAD_S)
        if is_due and stacks_taken < last_sign < now - PROGRESS_EVERY_S:
            stacks_taken = now
            _tell_stacks(seen, config, {*updates, *(rank.node for rank in seen.ranks)})
    time.sleep(POLL_S)  # for the end of their output
    for pair in poll().items():
        seen.add(*pair)


def _state(seen: Observations) -> str:
    if steps := max((rank.steps for rank in seen.ranks), default=0):
        return f"{count(steps, 'step')} taken"
    return seen.last_line[:100] or "running"


def _tell_stacks(seen: Observations, config: Config, nodes: set[str]) -> None:
    """One for each rank: that of the process that trains, or else of the oldest."""
    names, chosen = node_names(), {}
    for node_id, dumps in on_each(node.dump_stacks, nodes, lambda node_id: (config, node_id)).items():
        for dump in dumps:
            print(f"Stacks of process {dump.pid} on {names[node_id]}:\n{dump.text or 'It did not answer.'}", flush=True)
            status = RankStatus(rank=dump.rank, node=names[node_id], frames=stack_of(dump.text))
            known = seen.processes.get((node_id, dump.pid))
            if dump.rank not in chosen or (known and known.is_rank):
                chosen[dump.rank] = status
    for status in chosen.values():
        status.emit()


def clean_up(seen: Observations, config: Config, nodes: set[str], grace_s: float) -> list[str]:
    """Ends what is left of the job, and returns what that was."""
    left = []
    for namespace, name in {actor for process in seen.processes.values() for actor in process.detached}:
        with contextlib.suppress(ValueError):  # the script has killed it
            ray.kill(ray.get_actor(name, namespace))
            left.append(f"the detached actor {name}")
    nodes = nodes | {process.node for process in seen.processes.values()}
    for commands in on_each(node.end_processes, nodes, lambda _: (config, grace_s), grace_s).values():
        left += [f"`{command:.100}`" for command in commands]
    return sorted(set(left))


def on_each(
    function: Callable[..., Any], nodes: Iterable[str], arguments: Callable[[str], tuple[Any, ...]], takes_s: float = 0
) -> dict[str, Any]:
    """The results of the nodes that answer."""
    calls = {on_node(function, node_id, *arguments(node_id)): node_id for node_id in nodes}
    answered, _ = ray.wait(list(calls), num_returns=len(calls), timeout=takes_s + NODE_ANSWER_S)
    results = {}
    for call in answered:
        with contextlib.suppress(RayError):
            results[calls[call]] = ray.get(call)
    return results
