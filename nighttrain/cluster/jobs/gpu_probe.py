"""Starts CUDA on nodes, and asks what GPUs they have. As a job, it does so on every node for which Ray offers GPUs."""

import json
from collections.abc import Iterable
from typing import Any

import ray
from pydantic import BaseModel
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nighttrain.cluster.gpus import Gpu, describe_gpu
from nighttrain.cluster.jobs.nodes import node_names
from nighttrain.cluster.machine import PROBE_MARK
from nighttrain.errors import FailureKind, NighttrainError

TIMEOUT_S = 180  # a new instance reads torch from a cold disk


class Answer(BaseModel):
    gpus: list[Gpu] = []
    problem: str = ""
    kind: FailureKind = "infrastructure"


def ask(node_ids: Iterable[str]) -> dict[str, Answer]:
    start: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_start_cuda)
    asked = {
        node: start.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote()
        for node in node_ids
    }
    ray.wait(list(asked.values()), num_returns=len(asked), timeout=TIMEOUT_S)
    answers = {}
    for node, answer in asked.items():
        try:
            answers[node] = ray.get(answer, timeout=0)
        except TimeoutError:
            answers[node] = Answer(problem=f"CUDA did not start within {TIMEOUT_S} s")
        except RayError as error:
            answers[node] = Answer(problem=f"starting CUDA failed: {str(error).strip().splitlines()[-1]:.300}")
    return answers


def _start_cuda() -> Answer:
    """A task that asks for no GPU sees all of its node's."""
    import torch

    from nighttrain.cluster.cuda import require_cuda

    try:
        require_cuda()
    except NighttrainError as error:
        return Answer(problem=str(error), kind=error.kind)
    return Answer(gpus=[describe_gpu(torch.device("cuda", index)) for index in range(torch.cuda.device_count())])


def main() -> None:
    ray.init()
    nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")}
    found = [
        {"name": node_names()[node], "labels": nodes[node]["Labels"], **answer.model_dump()}
        for node, answer in ask(nodes).items()
    ]
    print(PROBE_MARK + json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
