"""What a checkpoint's weights need in order to be used elsewhere."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch

from nighttrain.common.settings import is_users
from nighttrain.errors import InputError
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.decode.crops import EVALUATION_ZOOM
from nighttrain.ingest.decode.tensors import MEAN, STD
from nighttrain.train.checkpoints.manifest import Recipe
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.settings import SMALL_MODEL, TRANSFORMING_INPUT


def export_weights(checkpoint: StoredCheckpoint, file: Path) -> int:
    """Returns the number of tensors. The file appears whole, or not at all."""
    from safetensors.torch import save_file

    weights = checkpoint.load_weights()
    if others := [name for name, value in weights.items() if not isinstance(value, torch.Tensor)]:
        raise InputError(f"safetensors holds only tensors, and {others[0]} of {checkpoint.folder} is not one.")
    for name, tensor in weights.items():  # nor does it hold tied or channels-last ones
        weights[name] = tensor.to_dense().clone(memory_format=torch.contiguous_format)
    about = {key: json.dumps(value) for key, value in for_inference(checkpoint.manifest.recipe).items()}
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=file.parent) as scratch:
        save_file(weights, Path(scratch, file.name), about | {"format": "pt"})
        Path(scratch, file.name).rename(file)
    return len(weights)


def for_inference(recipe: Recipe) -> dict[str, Any]:
    if is_users(recipe.workload):
        return {"architecture": {"workload": recipe.workload}}
    if recipe.tokenizer:
        ends = dict.fromkeys(["bos_token_id", "eos_token_id"], recipe.tokenizer.end_token)
        config = recipe.architecture.config() | ends | {"max_position_embeddings": recipe.sequence_length}
        return {"architecture": config, "tokenizer": recipe.tokenizer.model_dump()}
    size = recipe.image_size
    is_cropped = Transform(size, recipe.augmentation).for_evaluation().augmentation == "none"
    transform = {
        "resize": round(size * EVALUATION_ZOOM) if is_cropped else [size, size],
        "interpolation": "bilinear",
        "center_crop": size,
        "mean": MEAN,
        "std": STD,
    }
    return {"architecture": _classifier(recipe), "classes": recipe.classes, "transform": transform}


def _classifier(recipe: Recipe) -> dict[str, Any]:
    if is_users(recipe.model) or recipe.model == SMALL_MODEL:
        function = recipe.model if is_users(recipe.model) else "nighttrain.train.models:small_model"
        return {"function": function, "num_classes": len(recipe.classes)}
    options = {"transform_input": recipe.transform_input} if recipe.model in TRANSFORMING_INPUT else {}
    return {"torchvision": recipe.model, "num_classes": len(recipe.classes), **options}
