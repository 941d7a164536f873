"""A job that tries, on each node, what a stage would fail on: storage, the data and CUDA. It takes a NodeChecks."""

import json
import re
import sys
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import ray
from pydantic import BaseModel
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nighttrain.cluster.gpus import Gpu, describe_gpu
from nighttrain.cluster.jobs.nodes import node_names, this_node
from nighttrain.cluster.machine import PROBE_MARK
from nighttrain.cluster.model import selects
from nighttrain.cluster.spec import NodeChecks
from nighttrain.errors import FailureKind, InfrastructureError, NighttrainError
from nighttrain.storage import Location

TIMEOUT_S = 180  # a new instance reads torch from a cold disk


class Answer(BaseModel):
    gpus: list[Gpu] = []
    problem: str = ""
    kind: FailureKind = "infrastructure"


def ask(question: Callable[[], Answer], node_ids: Iterable[str], what: str) -> dict[str, Answer]:
    task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(lambda: question())
    asked = {
        node: task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote()
        for node in node_ids
    }
    ray.wait(list(asked.values()), num_returns=len(asked), timeout=TIMEOUT_S)
    answers = {}
    for node, answer in asked.items():
        try:
            answers[node] = ray.get(answer, timeout=0)
        except TimeoutError:
            answers[node] = Answer(problem=f"{what} took over {TIMEOUT_S} s")
        except RayError as error:
            answers[node] = Answer(problem=f"{what} failed: {str(error).strip().splitlines()[-1]:.300}")
    return answers


def start_cuda() -> Answer:
    """A task that asks for no GPU sees all of its node's."""
    import torch

    from nighttrain.cluster.cuda import require_cuda

    try:
        require_cuda()
    except NighttrainError as error:
        return Answer(problem=str(error), kind=error.kind)
    return Answer(gpus=[describe_gpu(torch.device("cuda", index)) for index in range(torch.cuda.device_count())])


def use_storage(stored: Location, data: Location | None) -> Answer:
    """`stored` is a file that the flow has written. Reading it comes first, so that nothing is made in a bare mount."""
    folder = stored.model_copy(update={"uri": stored.uri.rpartition("/")[0]})
    own = folder / uuid.uuid4().hex
    steps: list[tuple[str, str, Location, Callable[[], object]]] = [
        ("read", "s3:GetObject", folder, stored.read_bytes),
        ("list", "s3:ListBucket", folder, folder.children),
        ("write to", "s3:PutObject", folder, partial(own.write_bytes, b"")),
        ("delete from", "s3:DeleteObject", folder, own.delete_file),
    ]
    if data:
        steps.append(("read", "s3:GetObject", data, lambda: data.filesystem.open_input_file(data.path).read(1)))
    for verb, permission, place, step in steps:
        try:
            step()
        except (InfrastructureError, OSError) as error:
            cause = str(error.__cause__ or error).replace(own.name, "…")
            if isinstance(error, FileNotFoundError):
                return Answer(problem=f"it does not see {place}; is that mounted there?", kind="input")
            if re.search("ACCESS_DENIED|Forbidden|Permission denied|Read-only", cause):
                lack = f", since its credentials lack {permission}" if place.is_s3 else f" ({cause})"
                return Answer(problem=f"it may not {verb} {place}{lack}", kind="input")
            return Answer(problem=f"it cannot {verb} {place} ({cause:.300})")
    return Answer()


def main(checks: NodeChecks) -> None:
    ray.init()

    def selected(selectors: list[dict[str, str]]) -> list[str]:
        alive = [node for node in ray.nodes() if node["Alive"]]
        return [node["NodeID"] for node in alive if any(selects(one, node["Labels"]) for one in selectors)]

    answers = [
        *ask(
            partial(use_storage, checks.stored, checks.data), {this_node(), *selected(checks.nodes)}, "storage"
        ).items(),
        *ask(start_cuda, selected(checks.gpu_nodes), "starting CUDA").items(),
    ]
    names = node_names()
    found = [{"name": names[node], "problem": one.problem, "kind": one.kind} for node, one in answers if one.problem]
    print(PROBE_MARK + json.dumps(found), flush=True)


if __name__ == "__main__":
    main(NodeChecks.model_validate_json(sys.argv[1]))
