"""A model as a row of blocks, which are put on the device, sharded and computed again one at a time."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from nighttrain.errors import UserCodeError


def repeated_blocks(model: nn.Module) -> list[nn.Module]:
    """The outermost compound modules of which a list holds several of one class: transformer layers, ResNet blocks."""
    children = [child for child in model.children() if next(child.parameters(), None) is not None]
    classes = Counter(type(child) for child in children if any(child.children()))
    is_list = isinstance(model, nn.ModuleList | nn.Sequential)
    found = []
    for child in children:
        is_block = is_list and classes[type(child)] > 1 and not isinstance(child, nn.ModuleList | nn.ModuleDict)
        found += [child] if is_block else repeated_blocks(child)
    return found


def untied(blocks: list[nn.Module], model: nn.Module) -> list[nn.Module]:
    """Those that share no parameter with the rest of the model. FSDP gives each parameter to one unit."""

    def uses(module: nn.Module) -> Counter[int]:
        return Counter(id(parameter) for _, parameter in module.named_parameters(remove_duplicate=False))

    everywhere = uses(model)
    return [block for block in blocks if all(everywhere[one] == times for one, times in uses(block).items())]


def place(unit: nn.Module, device: torch.device, done: set[nn.Module]) -> list[torch.Tensor]:
    """Puts the unit's modules that are not `done` on the device, and returns their tensors.

    Those on the meta device get their first values here, so that no device has to hold more than one block.
    """
    made: dict[torch.Tensor, torch.Tensor] = {}
    modules = [module for module in reversed([*unit.modules()]) if module not in done]  # a parent has the last word
    for module in modules:
        before = _own_tensors(module)
        if any(tensor.is_meta for tensor in before.values()):
            _initialise(module, device)
            for name, tensor in before.items():  # leaving the meta device unties weights
                setattr(module, name, made.setdefault(tensor, getattr(module, name)))
        else:
            module._apply(lambda tensor: tensor.to(device), recurse=False)
    done.update(modules)
    return list(dict.fromkeys(tensor for module in modules for tensor in _own_tensors(module).values()))


def _own_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    return dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)])


@torch.no_grad()
def _initialise(module: nn.Module, device: torch.device) -> None:
    module.to_empty(device=device, recurse=False)
    for tensor in _own_tensors(module).values():
        tensor.fill_(torch.nan if tensor.is_floating_point() else 0)
    reset = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    if reset:
        reset()
    if unset := [name for name, tensor in _own_tensors(module).items() if not reset or tensor.isnan().any()]:
        raise UserCodeError(
            f"{type(module).__name__} was built on the meta device, so it needs a method reset_parameters that "
            f"gives {unset[0]} its first value."
        )


def recompute_in_backward(block: nn.Module) -> None:
    """Activation checkpointing, without a wrapper that would rename the block's weights."""

    def contexts() -> tuple[contextlib.AbstractContextManager[None], contextlib.AbstractContextManager[None]]:
        return contextlib.nullcontext(), _keeping_buffers(block)

    options = {"context_fn": contexts} if next(block.buffers(), None) is not None else {}
    block.forward = partial(checkpoint, block.forward, use_reentrant=False, **options)


@contextlib.contextmanager
def _keeping_buffers(block: nn.Module) -> Iterator[None]:
    """Batch norm would count each batch twice."""
    before = [(module, name, one) for module in block.modules() for name, one in module.named_buffers(recurse=False)]
    for module, name, buffer in before:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in before:
            setattr(module, name, buffer)
