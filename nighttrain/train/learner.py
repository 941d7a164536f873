"""A model under DDP, with its optimiser and schedule: everything that a step changes."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy

from nighttrain.common.settings import is_users
from nighttrain.errors import CheckError, InputError
from nighttrain.train import ddp
from nighttrain.train.checkpoints.manifest import Recipe
from nighttrain.train.models import blaming_model, build_model, logits_of, non_finite
from nighttrain.train.randomness import gather_random_states, restore_random_state, seed_everything
from nighttrain.train.settings import Precision

FIRST_WITH_BF16 = 8  # compute capability: the A100 and the A10G. Earlier GPUs only emulate it, slowly
WARM_UP_SHARE = 0.1
LAST_RATE_SHARE = 0.01


class Learner:
    def __init__(
        self,
        recipe: Recipe,
        device: torch.device,
        total_steps: int,
        load_weights: Callable[[nn.Module], str] | None = None,
    ) -> None:
        """Every rank calls this together. Rank 0 calls `load_weights`, which says what it has loaded."""
        self._name, self._device, on_gpu = recipe.model, device, device.type == "cuda"
        self.precision = choose_precision(recipe.precision, device)
        seed_everything(recipe.seed)
        self.model = build_model(recipe.model, len(recipe.classes), recipe.transform_input).to(device)
        if on_gpu and not is_users(recipe.model):  # theirs may call `view`, which fails on channels-last
            self.model.to(memory_format=torch.channels_last)
        self._never_finite = set(non_finite(self.model.state_dict()))  # such as an attention mask
        self.origin = load_weights(self.model) if load_weights and dist.get_rank() == 0 else ""

        images = torch.randn(2, recipe.image_size, recipe.image_size, 3, device=device).permute(0, 3, 1, 2)
        labels = torch.zeros(2, dtype=torch.int64, device=device)
        with blaming_model(self._name):
            self.parallel = ddp.wrap(self.model, lambda module: self._loss(module, images, labels))
        self._forward: Any = torch.compile(self.parallel) if recipe.compile else self.parallel
        seed_everything(recipe.seed + 1 + dist.get_rank())  # each rank drops out other units

        can_fuse = on_gpu and not any(parameter.is_complex() for parameter in self.model.parameters())
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=recipe.learning_rate, fused=can_fuse or None)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda done: _rate(done, total_steps))

    def step(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Returns the batch's mean loss, without waiting for the GPU.

        A rank with no readable row still has to join the all-reduce.
        """
        weight = 1 if len(labels) else 0
        if len(labels) < 2:  # batch norm needs two rows
            images = images.repeat(2, 1, 1, 1) if weight else images.new_zeros(2, *images.shape[1:])
            labels = labels.repeat(2) if weight else labels.new_zeros(2)
        self.optimizer.zero_grad()
        with blaming_model(self._name):
            try:
                loss = weight * self._loss(self._forward, images, labels)
                ddp.backward(self.parallel, loss)
            except torch.OutOfMemoryError as error:
                advice = f"{len(labels)} rows do not fit in the GPU's memory. Lower train.batch_size."
                raise CheckError(f"{advice} {error}") from error
        self.optimizer.step()
        self.scheduler.step()
        return loss.detach()

    def _loss(self, module: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            return cross_entropy(logits_of(module, images, self._name), labels)

    def state(self) -> dict[str, Any]:
        """Every rank calls this together. Its tensors are the live ones: the next step changes them."""
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict(),
            "random": gather_random_states(self._device),
        }

    def check_finite(self, state: dict[str, Any]) -> None:
        """The loss shows an overflow only in the step after it, and never one in running statistics."""
        if overflowed := [name for name in non_finite(state["model"]) if name not in self._never_finite]:
            step = state["position"]["step"]
            raise CheckError(f"{overflowed[0]} holds NaN or infinity after step {step}. Lower train.learning_rate.")

    def restore(self, state: dict[str, Any]) -> None:
        self.check_finite(state)
        with blaming_model(self._name):
            self.model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
        self.scheduler.load_state_dict(state["scheduler"])
        restore_random_state(state["random"][dist.get_rank()], self._device)


def choose_precision(stated: Precision, device: torch.device) -> Precision:
    if device.type != "cuda":
        return "fp32" if stated == "auto" else stated
    gpu = torch.cuda.get_device_properties(device)
    if gpu.major >= FIRST_WITH_BF16:
        return "bf16" if stated == "auto" else stated
    if stated == "bf16":
        raise InputError(f"train.precision is bf16, which the {gpu.name} does not have. Set it to auto or fp32.")
    return "fp32"


def _rate(done: int, total: int) -> float:
    warm_up = math.ceil(WARM_UP_SHARE * total)
    if done < warm_up:
        return (done + 1) / warm_up
    return max(LAST_RATE_SHARE, (1 + math.cos(math.pi * min(1, (done - warm_up) / max(1, total - warm_up)))) / 2)
