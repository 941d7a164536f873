"""The optimizer and its schedule: AdamW along a cosine, or what `train.optimizer` returns."""

import io
import math
import pickle
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from nighttrain.common.user_code import blaming, load_function
from nighttrain.errors import UserCodeError
from nighttrain.train.checkpoints.manifest import Recipe

WARM_UP_SHARE = 0.1
LAST_RATE_SHARE = 0.01


def build_optimizer(recipe: Recipe, model: nn.Module, steps: int) -> tuple[Optimizer, LRScheduler]:
    if recipe.optimizer:
        return _users(recipe.optimizer, model, steps)
    assert recipe.learning_rate is not None
    can_fuse = all(parameter.is_cuda and not parameter.is_complex() for parameter in model.parameters())
    optimizer = torch.optim.AdamW(model.parameters(), lr=recipe.learning_rate, fused=can_fuse or None)
    return optimizer, LambdaLR(optimizer, lambda done: _rate(done, steps))


def describe_optimizer(optimizer: Optimizer, scheduler: LRScheduler) -> str:
    rates = (group.get("max_lr", group.get("initial_lr", group["lr"])) for group in optimizer.param_groups)
    listed = ", ".join(f"{float(rate):g}" for rate in rates)
    return f"{type(optimizer).__name__} at {listed} with {type(scheduler).__name__}"


def plain(state: Any) -> Any:
    """A schedule that calls numpy leaves numpy's numbers, which `torch.load` refuses."""
    if type(state) is dict:
        return {key: plain(value) for key, value in state.items()}
    if type(state) is list:
        return [*map(plain, state)]
    return state.item() if isinstance(state, np.generic) else state


def _users(name: str, model: nn.Module, steps: int) -> tuple[Optimizer, LRScheduler]:
    with blaming(name):
        made = load_function(name)(model, steps)
    if isinstance(made, Optimizer):
        made = made, torch.optim.lr_scheduler.ConstantLR(made, factor=1)
    match made:
        case (Optimizer(), ReduceLROnPlateau()):
            raise UserCodeError(f"{name} returned ReduceLROnPlateau, but training does not wait for validation scores")
        case (Optimizer() as optimizer, LRScheduler() as scheduler):
            _refuse_unstorable(name, plain([optimizer.state_dict()["param_groups"], scheduler.state_dict()]))
            return optimizer, scheduler
    raise UserCodeError(f"{name} must return an optimizer, or an optimizer and its scheduler, not {made!r:.80}")


def _refuse_unstorable(name: str, state: object) -> None:
    try:
        torch.save(state, file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise UserCodeError(
            f"The state_dict of what {name} returned holds more than tensors, numbers and text, "
            "so a checkpoint could not restore it."
        ) from error


def _rate(done: int, total: int) -> float:
    warm_up = math.ceil(WARM_UP_SHARE * total)
    if done < warm_up:
        return (done + 1) / warm_up
    return max(LAST_RATE_SHARE, (1 + math.cos(math.pi * min(1, (done - warm_up) / max(1, total - warm_up)))) / 2)
