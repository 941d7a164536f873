"""A workload of the user's, behind checks that name what it lacks or does wrong."""

import inspect
from collections.abc import Mapping
from functools import cache, cached_property

import torch
from torch import nn
from torch.utils.data import default_collate

from nighttrain.common.user_code import blaming, load_attribute
from nighttrain.errors import UserCodeError
from nighttrain.train.checkpoints.manifest import Recipe
from nighttrain.train.workloads.base import Dataset, Workload, as_loss

METHODS = ("dataset", "model", "loss", "evaluate")


class IncompleteWorkload(UserCodeError):
    pass


class UsersWorkload(Workload):
    def __init__(self, recipe: Recipe, path: str | None) -> None:
        super().__init__(recipe)
        self._name = name = recipe.workload
        own = load_attribute(name)
        is_factory = inspect.isclass(own) or inspect.isfunction(own)
        with blaming(name):
            if is_factory:
                own = own(path) if inspect.signature(own).parameters else own()
        if missing := [method for method in METHODS if not callable(getattr(own, method, None))]:
            raise IncompleteWorkload(
                f"{name} has no method {' or '.join(missing)}. A workload has {', '.join(METHODS)}."
            )
        self._own, self._dataset = own, cache(self._open)
        self.tokens_per_row = getattr(own, "tokens_per_row", None)
        self.flops_per_row = getattr(own, "flops_per_row", None)

    def dataset(self, split: str) -> Dataset:
        return self._dataset(split)

    def _open(self, split: str) -> Dataset:
        with self.blaming():
            rows: Dataset = self._own.dataset(split)
            if not hasattr(rows, "__len__") or not hasattr(rows, "__getitem__") or not len(rows):
                raise UserCodeError(
                    f"{self._name}.dataset({split!r}) must return at least one row, in something that has a length "
                    f"and is indexed by number, as a map-style Dataset is. It returned {rows!r:.80}."
                )
        return rows

    def model(self) -> nn.Module:
        with self.blaming():
            model = self._own.model()
        if not isinstance(model, nn.Module):
            raise UserCodeError(f"{self._name}.model returned a {type(model).__name__}, not a torch.nn.Module")
        return model

    def blocks(self, model: nn.Module) -> list[nn.Module]:
        with self.blaming():
            return list(getattr(self._own, "blocks", super().blocks)(model))

    @cached_property
    def _sample(self) -> tuple[torch.Tensor, torch.Tensor]:
        return load_rows(self, self.dataset("train"), [0, 0][: self.recipe.batch_size])

    def sample(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        return self._sample[0].to(device), self._sample[1].to(device)

    def loss(self, model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return as_loss(self._own.loss(model, inputs, targets), f"{self._name}.loss")

    def evaluate(self, model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> dict[str, float]:
        sums = self._own.evaluate(model, inputs, targets)
        if not isinstance(sums, Mapping) or not sums or "duration_s" in sums:
            raise UserCodeError(
                f"{self._name}.evaluate must return a dict of sums over the batch, under other names than "
                f"duration_s. It returned {sums!r:.80}."
            )
        return {str(name): float(value) for name, value in sums.items()}


def load_rows(workload: Workload, dataset: Dataset, ids: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
    with workload.blaming():
        batch = default_collate([dataset[row] for row in ids])
    if not isinstance(batch, list | tuple) or [isinstance(one, torch.Tensor) for one in batch] != [True, True]:
        raise UserCodeError(
            f"A row of {workload.recipe.workload} must be a pair (input, target) of tensors, arrays or numbers. "
            f"Row {ids[0]} is {dataset[ids[0]]!r:.80}."
        )
    return batch[0], batch[1]
