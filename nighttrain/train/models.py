"""Builds the model that `train.model` names."""

import inspect
from collections.abc import Mapping

import torch
from torch import nn

from nighttrain.common.settings import is_users
from nighttrain.common.text import did_you_mean
from nighttrain.common.user_code import blaming, load_function
from nighttrain.errors import InputError, UserCodeError
from nighttrain.train.checkpoints.shards import Shard, as_shard, is_sharded
from nighttrain.train.settings import SMALL_MODEL, TRANSFORMING_INPUT


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = _convolution(width, width, stride=1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + self.branch.forward(features)  # type: ignore[no-any-return]


def _convolution(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    # Running statistics that forget quickly are right even after the few steps of a short run.
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, momentum=0.3), nn.ReLU(inplace=True))


def small_model(classes: int) -> nn.Module:
    """About 70,000 weights: it learns in seconds on one core, at any image size."""
    return nn.Sequential(
        _convolution(3, 16, stride=2),
        _convolution(16, 32, stride=2),
        _Residual(32),
        _convolution(32, 64, stride=2),
        _Residual(64),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(64, classes),
    )


def refuse_unknown_model(name: str) -> None:
    if name == SMALL_MODEL or is_users(name):
        return
    from torchvision import models

    classifiers = models.list_models(models)
    if name not in classifiers:
        hint = did_you_mean(name.lower(), [SMALL_MODEL, *classifiers], cutoff=0.6)
        raise InputError(
            f"train.model is {name!r}, but must be small, a classifier of torchvision's, or module:function.{hint}"
        )


def build_model(name: str, classes: int, transform_input: bool = True) -> nn.Module:
    refuse_unknown_model(name)
    if name == SMALL_MODEL:
        return small_model(classes).to(memory_format=torch.channels_last)
    if not is_users(name):
        from torchvision.models import get_model

        options = {"transform_input": transform_input} if name in TRANSFORMING_INPUT else {}
        model: nn.Module = get_model(name, num_classes=classes, **options)
        return model
    build = load_function(name)
    with blaming(name):
        built = build(classes) if inspect.signature(build).parameters else build()
    if not isinstance(built, nn.Module):
        raise UserCodeError(f"{name} returned a {type(built).__name__}, not a torch.nn.Module")
    return built


def refuse_self_sharded(model: nn.Module, name: str) -> None:
    is_wrapped = any("FullySharded" in type(module).__name__ for module in model.modules())
    if is_wrapped or any(map(is_sharded, model.parameters())):
        raise InputError(f"{name} shards its model itself. Return the plain model, and set train.strategy to fsdp2.")


def non_finite(weights: Mapping[str, object]) -> list[str]:
    """Of a sharded tensor, only this rank's rows are looked at."""
    tensors = {name: as_shard(one).rows for name, one in weights.items() if isinstance(one, torch.Tensor | Shard)}
    return [
        name
        for name, value in tensors.items()
        if value.is_floating_point() and not value.is_meta and not _is_finite(value.to_dense())
    ]


def _is_finite(tensor: torch.Tensor) -> bool:
    """The sum nearly always tells, and takes no memory."""
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())


def logits_of(model: nn.Module, images: torch.Tensor, name: str) -> torch.Tensor:
    """Inception, GoogLeNet and Transformers' models wrap their logits."""
    # Batches come channels-last, on which `view` fails; a model of the user's may call it.
    output = model(images.contiguous() if is_users(name) else images)
    logits: torch.Tensor = getattr(output, "logits", output)
    return logits
