"""A model under DDP, with its optimiser and schedule: everything that a step changes."""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from nighttrain.errors import CheckError
from nighttrain.storage import Location
from nighttrain.train.checkpoints.manifest import Recipe
from nighttrain.train.models import blaming_model, build_model, logits_of, non_finite
from nighttrain.train.randomness import gather_random_states, restore_random_state, seed_everything
from nighttrain.train.weights import load_weights

WARM_UP_SHARE = 0.1
LAST_RATE_SHARE = 0.01


class Learner:
    def __init__(self, recipe: Recipe, device: torch.device, total_steps: int, weights: Location | None = None) -> None:
        self._name, self._device = recipe.model, device
        seed_everything(recipe.seed)
        self.model = build_model(recipe.model, len(recipe.classes), recipe.transform_input).to(device)
        self._never_finite = set(non_finite(self.model.state_dict()))  # such as an attention mask
        self.origin = load_weights(self.model, weights, len(recipe.classes)) if weights and dist.get_rank() == 0 else ""
        seed_everything(recipe.seed + 1 + dist.get_rank())  # each rank drops out other units
        with blaming_model(self._name):
            # Looking for unused parameters also stops DDP from regrouping its buckets after the first step,
            # which would sum the gradients of a resumed run's first step in another order.
            self.parallel = DistributedDataParallel(self.model, find_unused_parameters=True)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=recipe.learning_rate)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda done: _rate(done, total_steps))

    def step(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Returns the batch's mean loss. A rank with no readable row still has to join the all-reduce."""
        weight = 1 if len(labels) else 0
        if len(labels) < 2:  # batch norm needs two rows
            images = images.repeat(2, 1, 1, 1) if weight else images.new_zeros(2, *images.shape[1:])
            labels = labels.repeat(2) if weight else labels.new_zeros(2)
        self.optimizer.zero_grad()
        with blaming_model(self._name):
            loss = weight * cross_entropy(logits_of(self.parallel, images, self._name), labels)
            loss.backward()
        self.optimizer.step()
        self.scheduler.step()
        return loss.detach()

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


def _rate(done: int, total: int) -> float:
    warm_up = math.ceil(WARM_UP_SHARE * total)
    if done < warm_up:
        return (done + 1) / warm_up
    return max(LAST_RATE_SHARE, (1 + math.cos(math.pi * min(1, (done - warm_up) / max(1, total - warm_up)))) / 2)
