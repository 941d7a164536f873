"""The transforms of the two baseline loaders, written the way their users write them."""

from collections.abc import Callable
from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from nighttrain.ingest.decode import Transform, open_image
from nighttrain.ingest.decode.tensors import MEAN, STD


def _geometry(transform: Transform) -> list[Any]:
    size = transform.size
    if transform.augmentation == "imagenet":
        crop = transforms.RandomResizedCrop(size, scale=(0.05, 1.0), ratio=(0.75, 1.33), antialias=True)
        return [crop, transforms.RandomHorizontalFlip()]
    return [transforms.Resize(round(size * 256 / 224), antialias=True), transforms.CenterCrop(size)]


def float_first(transform: Transform) -> Callable[[bytes], torch.Tensor]:
    """Ray's benchmark: the whole image becomes float32 before it is cropped."""
    steps = transforms.Compose([*_geometry(transform), transforms.Normalize(MEAN, STD)])
    return lambda data: steps(pil_to_tensor(open_image(data, transform.max_pixels)) / 255.0)


def pillow_first(transform: Transform) -> Callable[[bytes], torch.Tensor]:
    """PyTorch's ImageNet example: Pillow crops, and only the crop becomes float32."""
    steps = transforms.Compose([*_geometry(transform), transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    return lambda data: steps(open_image(data, transform.max_pixels))
