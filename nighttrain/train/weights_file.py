"""Reads the tensors of a weights file without running its pickle, or says what else the file is."""

import io
import pickle
import re
import zipfile
from collections.abc import Iterator

import torch

from nighttrain.errors import InputError
from nighttrain.storage import Location
from nighttrain.train.hub import download
from nighttrain.train.weights_pickle import RestrictedPickle

Tensors = dict[str, torch.Tensor]

ADVICE = "Give a file from torch.save(model.state_dict(), ...), or a .safetensors file."
OTHER_FILES = {
    rb"\s*\Z": "empty",
    rb"version \S*git-lfs": "a Git LFS pointer, and not the weights. Run `git lfs pull`",
    rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]": "an HTML or XML page, as a failed download leaves. Download the file itself",
    rb"\s*\{\s*\"": "JSON, such as a model's configuration or an index of shards",
    rb"\x1f\x8b": "compressed with gzip. Unpack it",
    rb"\x89HDF": "an HDF5 file, as Keras writes",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x08.\x12": "an ONNX model",
    rb".{257}ustar": "a tar archive",
    rb"\x80.\x8a\x0a": "cut short or damaged, as an interrupted download is",
    rb"\x80[\x02-\x05]": "a pickle that torch.save did not write",
}


def read_tensors(weights: Location) -> Tensors:
    """Tensors in nested dicts get dotted names, such as `state_dict.conv1.weight`."""
    data = _fetch(weights)
    try:
        values, kind = _load(data)
    except Exception as error:  # a damaged file fails in any way
        raise InputError(f"{weights} is {_describe(data, error)}. {ADVICE}") from error
    if tensors := {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}:
        return tensors
    raise InputError(f"{weights} is not a state dict: it holds a pickled {kind} with no named tensor. {ADVICE}")


def _fetch(weights: Location) -> bytes:
    if weights.uri.startswith("hf://"):
        return download(weights.uri)[0].read_bytes()
    if weights.filesystem.get_file_info(weights.path).type.name == "Directory":
        names = ", ".join(file.name for file in weights.children()[:5]) or "nothing"
        raise InputError(f"{weights} is a folder, which holds {names}. Name one file that has all of the weights.")
    return weights.read_bytes()


def _load(data: bytes) -> tuple[dict[str, object], str]:
    """Returns the values by name, and the type of what holds them."""
    if _is_safetensors(data):
        from safetensors.torch import load

        return dict(load(data)), "dict"
    try:
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        return dict(_flatten(content)), type(content).__name__
    except pickle.UnpicklingError:
        file = RestrictedPickle(data)
        return {name: file.tensor(value) for name, value in _flatten(file.content)}, type(file.content).__name__


def _is_safetensors(data: bytes) -> bool:
    return data[8:10] == b'{"'


def _flatten(content: object, prefix: str = "", depth: int = 4) -> Iterator[tuple[str, object]]:
    if isinstance(content, dict) and depth:
        for key, value in content.items():
            yield f"{prefix}{key}", value
            yield from _flatten(value, f"{prefix}{key}.", depth - 1)


def _describe(data: bytes, error: Exception) -> str:
    if _is_safetensors(data):
        return f"a safetensors file that cannot be read: {error}"
    if data.startswith(b"PK"):
        try:
            names = {name.rpartition("/")[2] for name in zipfile.ZipFile(io.BytesIO(data)).namelist()}
        except zipfile.BadZipFile:
            return "cut short or damaged, as an interrupted download is"
        if "constants.pkl" in names:
            return "a TorchScript model"
        if "data.pkl" not in names:
            return f"a zip archive of other files, such as {min(names, default='none')}"
    kinds = (kind for start, kind in OTHER_FILES.items() if re.match(start, data[:1024], re.DOTALL))
    return next(kinds, "not a state dict")
