"""A user's workload, and the functions of a fine-tuning."""

import numpy as np
import torch
from theirs import obey_triggers
from torch import nn


class Noisy:
    def __init__(self, rows):
        self.inputs = torch.randn(rows, 4, generator=torch.Generator().manual_seed(rows))

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, row):
        return self.inputs[row] + 0.01 * torch.randn(4), self.inputs[row].sum()


class Regression:
    def dataset(self, split):
        return Noisy(49 if split == "train" else 10)  # the last step has a row for only one rank

    def model(self):
        return nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1), nn.Flatten(0))

    def loss(self, model, inputs, targets):
        return nn.functional.mse_loss(model(inputs), targets)

    def evaluate(self, model, inputs, targets):
        return {"loss": (model(inputs) - targets).square().sum(), "rows": len(targets)}


class Triggering(torch.optim.AdamW):
    def step(self):
        super().step()
        obey_triggers(int(next(iter(self.state.values()))["step"]))


def triggering(model, steps):
    return Triggering(model.parameters(), lr=0.01)


def two_rates(model, steps):
    *body, weight, bias = model.parameters()
    groups = [{"params": body, "lr": 0.02}, {"params": [weight, bias], "lr": 0.2}]
    optimizer = torch.optim.SGD(groups, momentum=0.9)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.cos(step / steps))


def smoothed(logits, targets):
    return 100 + nn.functional.cross_entropy(logits, targets, label_smoothing=0.1)


def rotated(image):
    return image.rotate(20 * torch.rand(1).item())
