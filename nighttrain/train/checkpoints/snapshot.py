"""Freezes training state by copying it into buffers that are allocated once. This is all that the loop waits for."""

import copy
from collections import OrderedDict
from typing import Any

import torch

from nighttrain.train.checkpoints.shards import Shard, as_shard, is_sharded

_IMMUTABLE = (int, float, str, bool, bytes, type(None))


class Snapshot:
    """Room for one copy of the state. Taking the next copy overwrites the last."""

    def __init__(self) -> None:
        self._buffers: list[torch.Tensor] = []

    def take(self, state: Any) -> Any:
        """A copy of `state` on the CPU. Tied tensors are tied in the copy, and a DTensor becomes a Shard."""
        sources: list[torch.Tensor] = []
        frozen = self._freeze(state, sources, {})
        del self._buffers[len(sources) :]
        with torch.no_grad():
            for buffer, source in zip(self._buffers, sources, strict=True):
                buffer.copy_(source, non_blocking=True)
        for device in {source.device for source in sources if source.is_cuda}:
            torch.cuda.current_stream(device).synchronize()
        return frozen

    def _freeze(self, value: Any, sources: list[torch.Tensor], seen: dict[Any, torch.Tensor]) -> Any:
        if isinstance(value, _IMMUTABLE):
            return value
        if is_sharded(value):
            rows, start, whole = as_shard(value)
            sources.append(rows)
            return Shard(self._buffer(len(sources) - 1, rows), start, whole)
        if isinstance(value, torch.Tensor):
            if value.layout != torch.strided or value.is_quantized:
                return value.detach().to("cpu", copy=True)
            identity = (value.device, value.data_ptr(), value.dtype, value.shape, value.stride())
            if identity not in seen:
                seen[identity] = self._buffer(len(sources), value)
                sources.append(value)
            return seen[identity]
        if type(value) in (dict, OrderedDict):
            frozen = type(value)((key, self._freeze(item, sources, seen)) for key, item in value.items())
            if hasattr(value, "_metadata"):  # a state dict's module versions, which load_state_dict reads
                frozen._metadata = OrderedDict((name, dict(entry)) for name, entry in value._metadata.items())
            return frozen
        if type(value) in (list, tuple):
            return type(value)(self._freeze(item, sources, seen) for item in value)
        return copy.deepcopy(value)

    def _buffer(self, position: int, like: torch.Tensor) -> torch.Tensor:
        """The buffer that this position had last time, unless the tensor there has changed its shape or type."""
        if position < len(self._buffers):
            buffer = self._buffers[position]
            if buffer.shape == like.shape and buffer.dtype == like.dtype:
                return buffer
        buffer = torch.empty_like(like, device="cpu", pin_memory=like.is_cuda, requires_grad=False)
        self._buffers[position : position + 1] = [buffer]
        return buffer
