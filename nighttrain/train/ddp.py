"""Wraps a model in DDP, which searches each step for unused parameters only if the model has some."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def wrap(model: nn.Module, trial_loss: Callable[[nn.Module], torch.Tensor]) -> DistributedDataParallel:
    """Every rank calls this together. `trial_loss` runs the module that it gets on a made-up batch."""
    unused: list[bool | None] = [None] * dist.get_world_size()
    dist.all_gather_object(unused, _try(model, lambda: trial_loss(model).backward()))
    parallel = DistributedDataParallel(model, find_unused_parameters=any(unused))
    # DDP regroups its buckets after one step. Without this one, a resumed run would first sum in another order.
    _try(model, lambda: backward(parallel, trial_loss(parallel)))
    return parallel


def backward(parallel: DistributedDataParallel, loss: torch.Tensor) -> None:
    """The gradients must have been set to None."""
    loss.backward()
    # A model may skip a layer only now and then. The other ranks would wait for its gradients for ever.
    if not parallel.find_unused_parameters and (skipped := _without_gradient(parallel)):
        torch.autograd.backward(skipped, [torch.zeros_like(parameter) for parameter in skipped])


def _try(model: nn.Module, step: Callable[[], None]) -> bool:
    """Runs `step`, undoes what it did to the model, and says whether it left a parameter unused."""
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    step()
    has_unused = bool(_without_gradient(model))
    model.zero_grad()
    for name, buffer in model.named_buffers():
        buffer.data = before.get(name, buffer)
    return has_unused


def _without_gradient(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad and parameter.grad is None]
