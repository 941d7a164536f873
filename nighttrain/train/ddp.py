"""Wraps a model in DDP, which searches each step for unused parameters only if the model has some."""

from collections.abc import Callable
from contextlib import nullcontext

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
    _try(model, lambda: accumulate(parallel, lambda: trial_loss(parallel), is_last=True))
    return parallel


def accumulate(parallel: DistributedDataParallel, loss: Callable[[], torch.Tensor], is_last: bool) -> torch.Tensor:
    """Adds one micro-batch's gradients, and after the step's last one averages them over the ranks."""
    with nullcontext() if is_last else parallel.no_sync():
        value, trained = loss(), [parameter for parameter in parallel.parameters() if parameter.requires_grad]
        before = [_changes(parameter) for parameter in trained]
        value.backward()
    # A model may skip a layer only now and then. The other ranks would wait for its gradients for ever.
    skipped = [one for one, changes in zip(trained, before, strict=True) if _changes(one) == changes]
    if skipped and is_last and not parallel.find_unused_parameters:
        torch.autograd.backward(skipped, [torch.zeros_like(parameter) for parameter in skipped])
    return value.detach()


def _changes(parameter: nn.Parameter) -> int | None:
    return None if parameter.grad is None else parameter.grad._version


def _try(model: nn.Module, step: Callable[[], object]) -> bool:
    """Runs `step`, undoes what it did to the model, and says whether it left a parameter unused."""
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    step()
    has_unused = any(one.requires_grad and one.grad is None for one in model.parameters())
    model.zero_grad()
    for name, buffer in model.named_buffers():
        buffer.data = before.get(name, buffer)
    return has_unused
