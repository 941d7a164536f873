"""A rank's share of a tensor, and a state as the flat list of values that a sharded checkpoint stores."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import torch

from nighttrain.errors import InputError

Key = tuple[str | int, ...]
"""The way to a value in a nested state, such as `("model", "norm.weight")`."""


class Shard(NamedTuple):
    """Some rows of a tensor."""

    rows: torch.Tensor
    start: int
    whole: torch.Size


def is_sharded(value: object) -> bool:
    return isinstance(value, Shard) or hasattr(value, "placements")  # a DTensor, whose module takes a second to import


def as_shard(value: Any) -> Shard:
    """A plain tensor is its own only shard."""
    if isinstance(value, Shard):
        return value
    if not is_sharded(value):
        return Shard(value, 0, value.shape)
    # Training waits for this, and the public ways to ask take several times as long.
    return Shard(value._local_tensor, _first_row(value._spec), value._spec.shape)


@cache
def _first_row(spec: Any) -> int:
    if len(spec.placements) != 1 or not spec.placements[0].is_shard(0):
        raise InputError(
            "With train.strategy=fsdp2, the optimizer's state must be sharded as its parameters are, as that of "
            f"AdamW and SGD is. One of its tensors is placed as {spec.placements}."
        )
    length = spec.shape[0]
    return int(min(length, -(-length // spec.mesh.size()) * spec.mesh.get_local_rank()))  # as torch.chunk cuts it


def whole(value: Any) -> Any:
    """Of a DTensor, every rank calls this together."""
    return value.full_tensor() if is_sharded(value) else value


def flatten(state: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """As torch.distributed.checkpoint does, so that it finds each value under the name that it expects."""
    if type(state) in (dict, OrderedDict) and state and all(isinstance(name, str) for name in state):
        for name, value in state.items():
            yield from flatten(value, (*key, name))
    elif type(state) is list and any(isinstance(value, dict | torch.Tensor | Shard) for value in state):
        for position, value in enumerate(state):
            yield from flatten(value, (*key, position))
    else:
        yield key, state


def nest(values: Mapping[Key, Any]) -> Any:
    """Undoes `flatten`."""
    if () in values:
        return values[()]
    inner: dict[str | int, dict[Key, Any]] = {}
    for (first, *rest), value in values.items():
        inner.setdefault(first, {})[tuple(rest)] = value
    nested = {name: nest(below) for name, below in inner.items()}
    return [nested[position] for position in sorted(nested)] if 0 in nested else nested
