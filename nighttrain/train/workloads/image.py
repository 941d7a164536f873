"""Image classification."""

import torch
from torch import nn

from nighttrain.common.settings import is_users
from nighttrain.train.models import build_model, logits_of
from nighttrain.train.workloads.base import Workload


class ImageClassifier(Workload):
    fewest_checkpoints = 1

    def model(self) -> nn.Module:
        recipe = self.recipe
        model = build_model(recipe.model, len(recipe.classes), recipe.transform_input)
        if torch.cuda.is_initialized() and not is_users(recipe.model):  # theirs may call `view`, which then fails
            return model.to(memory_format=torch.channels_last)
        return model

    def sample(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        images = torch.randn(2, self.recipe.image_size, self.recipe.image_size, 3, device=device)
        return images.permute(0, 3, 1, 2), torch.zeros(2, dtype=torch.int64, device=device)

    def loss(self, model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return self.criterion(logits_of(model, inputs, self.recipe.model), targets)

    def evaluate(self, model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> dict[str, float]:
        logits = logits_of(model, inputs, self.recipe.model)
        loss = nn.functional.cross_entropy(logits.double(), targets, reduction="sum")
        return {"accuracy": int((logits.argmax(dim=1) == targets).sum()), "loss": loss.item()}
