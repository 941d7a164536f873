"""The transforms of the two baseline loaders, written the way their users write them."""

from collections.abc import Callable
from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from nighttrain.ingest.decode import Transform, open_image
from nighttrain.ingest.decode.crops import AREA_SHARE, ASPECT_RATIO, EVALUATION_ZOOM
from nighttrain.ingest.decode.tensors import MEAN, STD
from nighttrain.ingest.decode.transform import SHIFT_SHARE


def _geometry(transform: Transform) -> list[Any]:
    size = transform.size
    flip = transforms.RandomHorizontalFlip()
    whole = transforms.Resize((size, size), antialias=True)
    shift = transforms.RandomCrop(size, padding=round(size * SHIFT_SHARE))
    recipes = {
        "imagenet": [transforms.RandomResizedCrop(size, AREA_SHARE, ASPECT_RATIO, antialias=True), flip],
        "light": [whole, shift, flip],
        "shift": [whole, shift],
        "none": [transforms.Resize(round(size * EVALUATION_ZOOM), antialias=True), transforms.CenterCrop(size)],
        "whole": [whole],
    }
    return recipes[transform.augmentation]


def float_first(transform: Transform) -> Callable[[bytes], torch.Tensor]:
    """Ray's benchmark: the whole image becomes float32 before it is cropped."""
    steps = transforms.Compose([*_geometry(transform), transforms.Normalize(MEAN, STD)])
    return lambda data: steps(pil_to_tensor(open_image(data, transform.max_pixels)) / 255.0)


def pillow_first(transform: Transform) -> Callable[[bytes], torch.Tensor]:
    """PyTorch's ImageNet example: Pillow crops, and only the crop becomes float32."""
    steps = transforms.Compose([*_geometry(transform), transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    return lambda data: steps(open_image(data, transform.max_pixels))
