"""What the loop needs of a workload."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch import nn

from nighttrain.common.settings import is_users
from nighttrain.common.user_code import blaming, load_function
from nighttrain.errors import UserCodeError
from nighttrain.train.blocks import repeated_blocks
from nighttrain.train.checkpoints.manifest import Recipe
from nighttrain.train.settings import CHECKPOINTS


class Dataset(Protocol):
    """torch's map-style kind, of (input, target) pairs. It may have `order(rng)`, which shuffles an epoch's ids."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int) -> Sequence[Any]: ...


class Workload(ABC):
    tokens_per_row: int | None = None
    flops_per_row: float | None = None
    """Of a forward and a backward pass."""
    fewest_checkpoints = CHECKPOINTS
    """Under the default interval. Text is often seen only once."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def dataset(self, split: str) -> Dataset | None:
        """None for images, which Ray Data decodes on the data nodes."""
        return None

    @abstractmethod
    def model(self) -> nn.Module:
        """It may be on the meta device."""

    def model_to_score(self, device: torch.device) -> nn.Module:
        return self.model()

    def blocks(self, model: nn.Module) -> list[nn.Module]:
        """The units that FSDP gathers, and that activation checkpointing computes again."""
        return repeated_blocks(model)

    @abstractmethod
    def sample(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        """The inputs and targets of a small batch, from which nothing is learnt."""

    @abstractmethod
    def loss(self, model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The mean over the batch."""

    @abstractmethod
    def evaluate(self, model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> Mapping[str, float]:
        """Sums over the batch, which are added up over the split."""

    def scores(self, sums: Mapping[str, float], rows: int) -> dict[str, float]:
        return {name: value / rows for name, value in sums.items()}

    def blaming(self) -> AbstractContextManager[None]:
        """For whatever runs the model, which may be the user's."""
        name = self.recipe.builder
        return blaming(name) if is_users(name) else nullcontext()

    def criterion(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """`train.loss`. Validation keeps to cross-entropy, so that its figures compare whatever the loss."""
        if (name := self.recipe.loss) is None:
            return nn.functional.cross_entropy(logits, targets)
        with blaming(name):
            return as_loss(load_function(name)(logits, targets), name)


def as_loss(value: object, name: str) -> torch.Tensor:
    if not isinstance(value, torch.Tensor) or value.ndim or not value.requires_grad:
        found = f"a tensor of shape {list(value.shape)}" if isinstance(value, torch.Tensor) and value.ndim else value
        raise UserCodeError(f"{name} must return the batch's mean loss, as a tensor with a gradient, not {found!s:.80}")
    return value
