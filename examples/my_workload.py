"""A workload of one's own: nighttrain run train/async --set train.workload=my_workload:Waves"""

import torch
from torch import nn
from torch.utils.data import TensorDataset


class Waves:
    """Predicts the next value of a sine wave from the 16 before it."""

    def dataset(self, split):
        rows, seed = (2048, 0) if split == "train" else (256, 1)
        phase, pace = torch.rand(2, rows, 1, generator=torch.Generator().manual_seed(seed))
        waves = torch.sin(6.3 * phase + pace * torch.arange(17))
        return TensorDataset(waves[:, :-1], waves[:, -1:])

    def model(self):
        return nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 1))

    def loss(self, model, inputs, targets):
        return nn.functional.mse_loss(model(inputs), targets)

    def evaluate(self, model, inputs, targets):
        errors = model(inputs) - targets
        return {"loss": errors.square().sum(), "mae": errors.abs().sum()}
