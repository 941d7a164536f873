"""The format of torch.distributed.checkpoint (DCP), written to and read from streams.

DCP's own `save` plans with collectives, while training waits, and has no checksums. Here a rank needs no other to
write its files, and they travel by the same checked uploads as a single file does.
"""

import io
import pickle
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, Any, NamedTuple

import torch
from torch.distributed.checkpoint import metadata as dcp
from torch.distributed.checkpoint.filesystem import CURRENT_DCP_VERSION, _StorageInfo

from nighttrain.errors import CheckError
from nighttrain.train.checkpoints.shards import Key, Shard, as_shard, flatten, is_sharded

Room = Callable[[Key, torch.Tensor], torch.Tensor | Shard | None]
"""Given a stored tensor's shape and type, where it is to go. None stands for a new tensor on the CPU."""


class Piece(NamedTuple):
    """A value or a shard, as one `torch.save` among those that make up a file."""

    key: Key
    file: str
    offset: int
    length: int
    tensor: tuple[torch.dtype, torch.Size, int, torch.Size] | None
    """Its type, the whole shape, the first row and the shard's shape."""


class RankFiles:
    """One rank's files. The weights have their own, so that a validation need not fetch the optimizer's state."""

    def __init__(self, state: dict[str, Any], rank: int) -> None:
        self.keys = []
        self._pieces: dict[str, list[Piece]] = {}
        values: dict[str, dict[Key, Any]] = {}
        for key, value in flatten(state):
            self.keys.append(key)
            if is_sharded(value) and (shard := as_shard(value)).rows.numel():
                values.setdefault(f"__{rank}_{int(key[0] != 'model')}.distcp", {})[key] = shard
            elif rank == 0:
                values.setdefault("__0_2.distcp", {})[key] = value
        self.writers = {name: partial(self._write, name, its) for name, its in values.items()}

    @property
    def pieces(self) -> list[Piece]:
        """Of the files that have been written."""
        return [piece for pieces in self._pieces.values() for piece in pieces]

    def _write(self, name: str, values: dict[Key, Any], file: IO[bytes]) -> None:
        pieces = self._pieces[name] = []
        for key, value in values.items():
            offset, tensor = file.tell(), None
            if isinstance(value, torch.Tensor | Shard):
                rows, start, whole = as_shard(value)
                # A view would be saved with all of the memory behind it.
                value = rows.detach() if rows.untyped_storage().nbytes() == rows.nbytes else rows.detach().clone()
                tensor = (rows.dtype, whole, start, rows.shape)
            torch.save(value, file)
            pieces.append(Piece(key, name, offset, file.tell() - offset, tensor))


def index(keys: list[Key], pieces: Iterable[Piece]) -> bytes:
    """The content of `.metadata`, from the pieces of all ranks."""
    stored: dict[str, Any] = {}
    places = {}
    for key, file, offset, length, tensor in pieces:
        name, corner = _name(key), None
        if tensor:
            dtype, whole, start, shape = tensor
            corner = torch.Size([start, *[0] * (len(whole) - 1)] if whole else [])
            stored.setdefault(name, dcp.TensorStorageMetadata(dcp.TensorProperties(dtype), whole, []))
            stored[name].chunks.append(dcp.ChunkStorageMetadata(corner, shape))
        else:
            stored[name] = dcp.BytesStorageMetadata()
        places[dcp.MetadataIndex(name, corner)] = _StorageInfo(file, offset, length)
    return pickle.dumps(dcp.Metadata(stored, {_name(key): key for key in keys}, places, version=CURRENT_DCP_VERSION))


def _name(key: Key) -> str:
    return ".".join(map(str, key))


class Reader:
    """Fills `values` from the files that it is fed, whichever number of ranks wrote them."""

    def __init__(self, index: bytes, wanted: Callable[[Key], bool], room: Room) -> None:
        metadata = _IndexUnpickler(io.BytesIO(index)).load()
        self.values: dict[Key, Any] = {key: None for key in metadata.planner_data.values() if wanted(key)}
        for key in self.values:
            if isinstance(stored := metadata.state_dict_metadata[_name(key)], dcp.TensorStorageMetadata):
                like = torch.empty(stored.size, dtype=stored.properties.dtype, device="meta")
                target = self.values[key] = room(key, like)
                if target is None:
                    self.values[key] = torch.empty_like(like, device="cpu")
                elif (shape := as_shard(target).whole) != stored.size:
                    raise CheckError(f"{_name(key)} is {list(stored.size)} in the checkpoint, not {list(shape)}")
        self.files: dict[str, list[tuple[int, int, Key, int]]] = {}
        """Those that are needed, each with its pieces."""
        for at, place in metadata.storage_data.items():
            key, start = metadata.planner_data[at.fqn], at.offset[0] if at.offset else 0
            if key in self.values and self._needs(key, start, metadata.state_dict_metadata[at.fqn]):
                self.files.setdefault(place.relative_path, []).append((place.offset, place.length, key, start))

    def _needs(self, key: Key, start: int, stored: Any) -> bool:
        if not is_sharded(self.values[key]):
            return True
        ours = as_shard(self.values[key])
        length = next(chunk.sizes[0] for chunk in stored.chunks if chunk.offsets[0] == start)
        return bool(max(start, ours.start) < min(start + length, ours.start + len(ours.rows)))

    def consumer(self, file: str) -> Callable[[bytes], None]:
        """Takes the file from its start, in chunks of any size, and holds no more of it than one piece."""
        pending, held, held_from = deque(sorted(self.files[file])), bytearray(), 0

        def consume(chunk: bytes) -> None:
            nonlocal held_from
            held.extend(chunk)
            while pending and pending[0][0] + pending[0][1] <= held_from + len(held):
                offset, length, key, start = pending.popleft()
                piece = io.BytesIO(memoryview(held)[offset - held_from :][:length])
                self._place(key, start, torch.load(piece, map_location="cpu", weights_only=True))
            passed = min(len(held), pending[0][0] - held_from) if pending else len(held)
            del held[:passed]
            held_from += passed

        return consume

    @torch.no_grad()
    def _place(self, key: Key, start: int, value: Any) -> None:
        if not isinstance(value, torch.Tensor):
            self.values[key] = value
        elif not value.ndim:
            self.values[key].copy_(value)
        else:
            rows, first, _ = as_shard(self.values[key])
            low, high = max(start, first), min(start + len(value), first + len(rows))
            rows[low - first : high - first].copy_(value[low - start : high - start])


class _IndexUnpickler(pickle.Unpickler):
    """Whoever can write to storage can write an index, so it may name only what `index` puts there."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name) if module.startswith("torch") and "." not in name else None
        is_known = found in (torch.Size, _StorageInfo, torch.serialization._get_layout) or isinstance(
            found, torch.dtype
        )
        if not is_known and not (isinstance(found, type) and found.__module__ == dcp.__name__):
            raise CheckError(f"a checkpoint's .metadata names {module}.{name}, which does not belong there")
        return found
