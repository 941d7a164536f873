"""Predicting the next token of packed text."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import nn

from nighttrain.train.checkpoints.manifest import Recipe
from nighttrain.train.settings import WEIGHTS_SHARE
from nighttrain.train.workloads.base import Dataset, Workload
from nighttrain.train.workloads.llama import Llama

LARGEST_EXPONENT = 700  # math.exp overflows a little above this


class LanguageModel(Workload):
    def __init__(self, recipe: Recipe, tokens: Callable[[str], Dataset] | None = None) -> None:
        super().__init__(recipe)
        self._tokens, length = tokens, recipe.sequence_length
        self.tokens_per_row, self.flops_per_row = length, length * recipe.architecture.flops_per_token(length)

    def dataset(self, split: str) -> Dataset:
        assert self._tokens is not None
        return self._tokens(split)

    def model(self) -> nn.Module:
        with torch.device("meta"):
            return Llama(self.recipe.architecture)

    def model_to_score(self, device: torch.device) -> nn.Module:
        """In bf16 if it fits the GPU only so."""
        room = (
            WEIGHTS_SHARE * torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else math.inf
        )
        return self.model().bfloat16() if 4 * self.recipe.architecture.parameters > room else self.model()

    def sample(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = torch.zeros(1, self.recipe.sequence_length, dtype=torch.int64, device=device)
        return tokens, tokens

    def loss(self, model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return self.criterion(model(inputs).flatten(0, 1).float(), targets.flatten())

    def evaluate(self, model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> dict[str, float]:
        """Padding has a negative target. A row at a time, since a large vocabulary's logits fill the memory."""
        rows = zip(model(inputs), targets, strict=True)
        losses = [nn.functional.cross_entropy(logits.float(), row, reduction="sum") for logits, row in rows]
        return {"loss": torch.stack(losses).double().sum().item(), "tokens": int((targets >= 0).sum())}

    def scores(self, sums: Mapping[str, float], rows: int) -> dict[str, float]:
        loss = sums["loss"] / sums["tokens"]
        return {"perplexity": math.exp(min(loss, LARGEST_EXPONENT)), "loss": loss}
