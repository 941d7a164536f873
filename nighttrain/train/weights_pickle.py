"""Reads the tensors of the files that `torch.load(weights_only=True)` refuses, and imports nothing that they name.

Those are checkpoints that also hold other objects, such as their arguments, and files in the format from before
torch 1.6, in which torchvision still publishes many of its weights.
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from typing import Any

import torch

DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}


class StandIn(dict[Any, Any]):
    """Takes the place of any class or function. It keeps its arguments and its items, and drops the rest."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, *arguments: Any) -> None:
        pass

    __setstate__ = append = extend = __call__


class RestrictedPickle:
    """A file from `torch.save`, whose `content` has a StandIn for each tensor."""

    def __init__(self, data: bytes) -> None:
        self._dtypes: dict[str, torch.dtype] = {}
        if data.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            folder = archive.namelist()[0].partition("/")[0]
            self.content = self._unpickle(io.BytesIO(archive.read(f"{folder}/data.pkl")))
            stored = {key: archive.read(f"{folder}/data/{key}") for key in self._dtypes}
        else:
            # Three pickles of a header, the content, the storages' keys, and then each storage after its length.
            file = io.BytesIO(data)
            *_, self.content, keys = [self._unpickle(file) for _ in range(5)]
            stored = {
                key: file.read(int.from_bytes(file.read(8), "little") * self._dtypes[key].itemsize) for key in keys
            }
        self._storages = {
            key: torch.frombuffer(bytearray(raw), dtype=self._dtypes[key]) for key, raw in stored.items() if raw
        }

    def tensor(self, value: object) -> torch.Tensor | None:
        if not isinstance(value, StandIn):
            return None
        if type(value).__name__ in ("_rebuild_parameter", "_rebuild_parameter_with_state", "Parameter"):
            return self.tensor(value.arguments[0])
        if type(value).__name__ in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            key, offset, shape, strides = value.arguments[:4]
            return self._storages.get(key, torch.empty(0)).as_strided(shape, strides, offset)
        return None

    def _unpickle(self, file: io.BytesIO) -> Any:
        dtypes = self._dtypes

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> type:
                return OrderedDict if name == "OrderedDict" else type(name, (StandIn,), {"__module__": module})

            def persistent_load(self, reference: Any) -> Any:
                kind, its_class, key, *_ = reference
                if kind != "storage":  # the old format refers so to a module's class
                    return its_class
                dtypes[key] = DTYPES.get(its_class.__name__, torch.uint8)
                return key

        return Unpickler(file, encoding="latin1").load()
