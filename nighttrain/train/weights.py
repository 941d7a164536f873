"""Loads `train.weights` into a model."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from nighttrain.errors import InfrastructureError, InputError
from nighttrain.storage import Location

HUB_FILES = ("model.safetensors", "pytorch_model.bin")
WRAPPERS = ("model", "state_dict", "model_state_dict")


def load_weights(model: nn.Module, weights: Location) -> str:
    """Returns a sentence on what was loaded. The last layer stays fresh if it was made for other classes."""
    given = _state_dict(*_fetch(weights), weights)
    own = model.state_dict()
    fitting = {name: tensor for name, tensor in given.items() if name in own and tensor.shape == own[name].shape}
    fresh = [name for name in own if name not in fitting and not name.endswith("num_batches_tracked")]
    # A layer for other classes has its name in the file, and another shape. Anything else is another model.
    if not fitting or any(name not in given for name in fresh) or len(fresh) > len(fitting):
        raise InputError(
            f"train.weights: {weights} is not for this model: {len(fresh)} of its {len(own)} tensors, such as "
            f"{fresh[0]}, are missing or of another shape. The file's names begin with {next(iter(given), 'nothing')}."
        )
    # A deeper model of the same family has all of our layers, and more among them. A head of its own does no harm.
    unused, parts = [name for name in given if name not in own], {name.partition(".")[0] for name in own}
    if deeper := [name for name in unused if name.partition(".")[0] in parts and name.endswith(".weight")]:
        raise InputError(f"train.weights: {weights} is for a larger model: this one has no {deeper[0]}.")
    model.load_state_dict(fitting, strict=False)
    remarks = [f"; {', '.join(fresh)} have other shapes, and start fresh"] if fresh else []
    remarks += [f"; {len(unused)} of its tensors, such as {unused[0]}, are not used"] if unused else []
    return f"Started from {weights}{''.join(remarks)}."


def _fetch(weights: Location) -> tuple[str, bytes]:
    if not weights.uri.startswith("hf://"):
        return weights.name, weights.read_bytes()
    from huggingface_hub import errors, hf_hub_download

    owner, name, *file = weights.uri.removeprefix("hf://").split("/", 2)
    reason: Exception | None = None
    for candidate in file or HUB_FILES:
        try:
            return candidate, Path(hf_hub_download(f"{owner}/{name}", candidate)).read_bytes()
        except errors.LocalEntryNotFoundError as error:
            raise InfrastructureError(f"train.weights: the hub could not be reached for {weights}: {error}") from error
        except (errors.EntryNotFoundError, errors.RepositoryNotFoundError) as error:
            reason = error
    raise InputError(f"train.weights: the hub has no {' or '.join(file or HUB_FILES)} at {weights}") from reason


def _state_dict(name: str, data: bytes, weights: Location) -> dict[str, torch.Tensor]:
    content: Any
    if name.endswith(".safetensors"):
        from safetensors import SafetensorError
        from safetensors.torch import load

        try:
            content = load(data)
        except SafetensorError as error:
            raise InputError(f"train.weights: {weights} is not a safetensors file: {error}") from error
    else:
        try:
            content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError) as error:
            raise InputError(f"train.weights: {weights} is not a state dict. Save model.state_dict().") from error
    if not isinstance(content, dict):
        raise InputError(f"train.weights: {weights} holds a {type(content).__name__}. Save model.state_dict().")
    content = next((content[key] for key in WRAPPERS if isinstance(content.get(key), dict)), content)
    return {key.removeprefix("module."): value for key, value in content.items() if isinstance(value, torch.Tensor)}
