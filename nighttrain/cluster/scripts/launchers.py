"""Starts a job's command: once on the head, or once for each rank on the nodes of its role."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nighttrain.cluster.jobs.nodes import holding_nodes, this_node
from nighttrain.cluster.loopback import free_ports, gloo_interface
from nighttrain.cluster.model import Layout, Role
from nighttrain.cluster.scripts import environment
from nighttrain.cluster.scripts.node import Launcher, Update
from nighttrain.cluster.scripts.observer.config import COLLECTOR, JOB_CONFIG, Config
from nighttrain.cluster.scripts.settings import JobSettings
from nighttrain.progress import EventWriter

Poll = Callable[[], dict[str, Update]]
"""Gives the news of each node on which a command runs, by the node's id."""

DRIVER_DEFAULTS = {
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # the script's own runtime environment may overlap ours
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # so that a rank finds the project's files by their relative paths
    "RAY_COLOR_PREFIX": "0",
    "RAY_TQDM": "0",  # Ray Data then logs its progress now and then, instead of drawing hundreds of bars
}


@contextlib.contextmanager
def on_the_head(config: Config, command: str, variables: dict[str, str]) -> Iterator[Poll]:
    job_config, head = json.loads(os.environ[JOB_CONFIG]), this_node()
    inherited = job_config["runtime_env"]["env_vars"]
    del inherited[environment.VARIABLE]
    inherited.update({name: value for name, value in variables.items() if name != "PATH"})
    launcher = Launcher(
        config, head, command, {None: DRIVER_DEFAULTS | variables | {JOB_CONFIG: json.dumps(job_config)}}
    )
    collector = _start(EventWriter, head, name=COLLECTOR, namespace=config.job_id)(str(launcher.status_file))
    try:
        yield lambda: {head: launcher.poll()}
    finally:
        ray.kill(collector)


def ranks_by_node(layout: Layout, role: Role, workers: int | None = None) -> list[int]:
    """By default one rank for each of the role's trainers or validators, or for each data node."""
    group = layout.with_role(role)[0]
    ranks = workers or {"train": layout.trainers, "validate": layout.validators, "data": group.max_nodes}[role]
    ranks = min(ranks, group.max_gpus or ranks)  # a rehearsal has fewer GPUs
    nodes = math.ceil(ranks / group.gpus_per_node) if group.gpus_per_node else min(ranks, group.max_nodes)
    return [len(range(node, ranks, nodes)) for node in range(nodes)]


@contextlib.contextmanager
def like_torchrun(config: Config, variables: dict[str, str], layout: Layout, job: JobSettings) -> Iterator[Poll]:
    """torchrun itself would listen on every interface, and could not say which rank failed first on another node."""
    group, counts = layout.with_role(job.role)[0], ranks_by_node(layout, job.role, job.workers)
    with holding_nodes(layout, group, len(counts)) as live:
        nodes = live[: len(counts)]
        address, port = ray.get(on_node(_master, nodes[0]))
        agents = {}
        for group_rank, (node, count) in enumerate(zip(nodes, counts, strict=True)):
            first, interface = sum(counts[:group_rank]), ray.get(on_node(_interface, node))
            own = {
                first + local_rank: {"OMP_NUM_THREADS": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
                | interface
                | variables
                | torchrun_variables(counts, group_rank, local_rank)
                | {"MASTER_ADDR": address, "MASTER_PORT": str(port), "TORCHELASTIC_RUN_ID": config.job_id}
                for local_rank in range(count)
            }
            gpus = min(count, group.gpus_per_node or 0)
            agents[node] = _start(Launcher, node, num_gpus=gpus)(config, node, job.run, own)
        yield lambda: dict(zip(agents, ray.get([agent.poll.remote() for agent in agents.values()]), strict=True))


def torchrun_variables(counts: list[int], group_rank: int, local_rank: int) -> dict[str, str]:
    rank, world_size = sum(counts[:group_rank]) + local_rank, sum(counts)
    variables = {
        "RANK": rank,
        "LOCAL_RANK": local_rank,
        "GROUP_RANK": group_rank,
        "ROLE_RANK": rank,
        "ROLE_NAME": "default",
        "WORLD_SIZE": world_size,
        "LOCAL_WORLD_SIZE": counts[group_rank],
        "GROUP_WORLD_SIZE": len(counts),
        "ROLE_WORLD_SIZE": world_size,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
        "TORCHELASTIC_USE_AGENT_STORE": False,  # rank 0 hosts the store
    }
    return {name: str(value) for name, value in variables.items()}


def _interface() -> dict[str, str]:
    return gloo_interface(ray.util.get_node_ip_address())


def _master() -> tuple[str, int]:
    return ray.util.get_node_ip_address(), free_ports(1)[0]


def on_node(function: Callable[..., Any], node: str, *arguments: Any) -> Any:
    """A reference to the function's result."""
    return _start(function, node)(*arguments)


def _start(remote: Any, node: str, **options: Any) -> Callable[..., Any]:
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    wrapped: Any = ray.remote(remote)
    start: Callable[..., Any] = wrapped.options(num_cpus=0, scheduling_strategy=there, **options).remote
    return start
