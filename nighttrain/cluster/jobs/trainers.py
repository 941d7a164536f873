"""Runs one function on a group of Ray Train workers that have joined a process group."""

import os
import pickle
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
import ray.train
import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from nighttrain.cluster.cuda import require_cuda
from nighttrain.cluster.gpus import Gpu, describe_gpu
from nighttrain.cluster.jobs.backend import NoRendezvous
from nighttrain.cluster.jobs.failures import Failed, failure_here, failure_of
from nighttrain.cluster.jobs.nodes import TOKEN_MEMORY, this_node_name
from nighttrain.cluster.jobs.rank_status import reporting
from nighttrain.cluster.jobs.rendezvous import host_rendezvous, join_process_group, join_rendezvous
from nighttrain.cluster.jobs.train_storage import filesystem_for_train
from nighttrain.cluster.loopback import gloo_interface
from nighttrain.cluster.model import NodeGroup
from nighttrain.record import Failure
from nighttrain.storage import Location

T = TypeVar("T")

COLLECTIVE_TIMEOUT_S = 1800  # a backstop: the task's watch on progress comes first
START_TRIES = 10  # each waits a minute for nodes; Ray's default is to try for ever


@dataclass(frozen=True)
class Trainer:
    rank: int
    world_size: int
    device: torch.device
    gpu: Gpu | None = None

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value)
        return values

    def from_rank_zero(self, make: Callable[[], T]) -> T:
        """Goes through Ray, which keeps the actors and objects that the value refers to alive."""
        value: T = broadcast_from_rank_zero(make() if self.rank == 0 else None)
        return value


def run_trainers(
    function: Callable[[Trainer], T],
    *,
    group: NodeGroup,
    count: int,
    emulated: bool,
    folder: Location,
    validation: ray.train.ValidationConfig | None = None,
) -> T:
    """Returns rank 0's result, or raises Failed with the root cause. Ray Train keeps its own files in `folder`."""
    train: Any = ray.train  # a type checker sees the classes of Train's first version under these names
    trainer = train.torch.TorchTrainer(
        lambda: _work(function, emulated or not group.gpus_per_node, group.role == "train"),
        torch_config=NoRendezvous(),
        scaling_config=train.ScalingConfig(
            num_workers=count,
            use_gpu=bool(group.gpus_per_node),
            # Trainers reserve no CPU, so that no cluster shape leaves Ray Data without one.
            resources_per_worker={"GPU": 1} if group.gpus_per_node else {"CPU": 0, "memory": TOKEN_MEMORY},
            label_selector=group.selector or None,
        ),
        run_config=train.RunConfig(
            name=folder.name,
            storage_path=folder.path.rpartition("/")[0],
            storage_filesystem=filesystem_for_train(folder),
            failure_config=train.FailureConfig(controller_failure_limit=START_TRIES),
        ),
        validation_config=validation,
    )
    try:
        result: T = pickle.loads(trainer.fit().return_value)
    except ray.train.WorkerGroupError as error:
        raise Failed(_root_cause(error.worker_failures, error)) from error
    except ray.train.ControllerError as error:
        raise Failed(failure_of(error.controller_failure, "infrastructure")) from error
    return result


def _work(function: Callable[[Trainer], T], on_cpu: bool, reports: bool) -> bytes:
    context = ray.train.get_context()
    rank, gpu = context.get_world_rank(), None
    if on_cpu:  # even on CPUs an optimizer starts CUDA if it can, and Ray's logical GPU 0 may be somebody's real one
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    try:
        device = torch.device("cpu") if on_cpu else ray.train.torch.get_device()
        if device.type == "cuda":
            require_cuda()  # this node may have joined after the others were inspected
            gpu = describe_gpu(device)
        trainer = Trainer(rank, context.get_world_size(), device, gpu)
        with reporting(rank, this_node_name(), gpu) if reports else nullcontext():
            _join_process_group(trainer)
            result = function(trainer)
            dist.barrier()  # rank 0 hosts the store and the data, and must be the last to leave
    except Exception as error:
        raise Failed(failure_here(error, gpu).model_copy(update={"rank": rank})) from error
    dist.destroy_process_group()
    return pickle.dumps(result)  # or Train's controller would import torch, just to pass it on


def _join_process_group(trainer: Trainer) -> None:
    address = ray.util.get_node_ip_address()
    os.environ.update(gloo_interface(address))
    hosted, place = host_rendezvous(address, COLLECTIVE_TIMEOUT_S) if trainer.rank == 0 else (None, None)
    place = broadcast_from_rank_zero(place)
    store = hosted or join_rendezvous(str(place), COLLECTIVE_TIMEOUT_S)
    join_process_group(store, trainer.rank, trainer.world_size, trainer.device, COLLECTIVE_TIMEOUT_S)


def _root_cause(errors: dict[int, Exception], whole: Exception) -> Failure:
    """When one rank fails, the others lose their peer. Theirs is not the error to show."""
    ranked = []
    for rank, error in errors.items():
        if isinstance(error, Failed):
            failure = error.failure.model_copy(update={"message": f"rank {rank}: {error.failure.message}"})
            if failure.gpu:  # whatever else went wrong may follow from it
                ranked.append((0, rank, failure))
            else:
                ranked.append((3 if failure.kind == "infrastructure" else 1, rank, failure))
        else:
            message = f"rank {rank} died, or its node did"
            ranked.append((2, rank, Failure(kind="infrastructure", message=message, traceback=str(error), rank=rank)))
    return min(ranked)[2] if ranked else Failure.of(whole, "infrastructure")
