"""What training checks about its own result."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch

from nighttrain.record import Check
from nighttrain.train.checkpoints.shards import Key, Shard, as_shard, flatten, is_sharded, nest, whole
from nighttrain.train.checkpoints.store import CheckpointStore, DamagedCheckpoint


def weights_digest(weights: Mapping[str, Any]) -> str:
    """For sharded weights every rank calls this together. They are gathered one tensor at a time."""
    digest = hashlib.sha256()
    for name, value in weights.items():
        if isinstance(value, torch.Tensor):
            digest.update(name.encode())
            digest.update(_bytes_of(whole(value)).numpy().data)
    return digest.hexdigest()


def check_ranks_agree(digests: list[str]) -> Check:
    others = [str(rank) for rank, digest in enumerate(digests) if digest != digests[0]]
    detail = (
        f"ranks {', '.join(others)} differ from rank 0" if others else f"{len(digests)} ranks, compared by checksum"
    )
    return Check(name="all ranks end with the same weights", passed=not others, detail=detail)


def check_reads_back(store: CheckpointStore, live: dict[str, Any], rank: int = 0) -> Check:
    """A rank compares its own shards, and rank 0 also what is not sharded."""
    name, step = "the last checkpoint reads back", live["position"]["step"]
    last = next((one for one in store.checkpoints() if one.step == step and one.state == "kept"), None)
    if last is None:
        return Check(name=name, passed=False, detail=f"{store.root} has no whole checkpoint of step {step}")
    own = {
        key: as_shard(value) if is_sharded(value) else value
        for key, value in flatten(live)
        if key[0] != "random" and (rank == 0 or is_sharded(value))  # libraries draw numbers after the last step
    }

    def room(key: Key, stored: torch.Tensor) -> Shard | None:
        shard = own[key]
        return shard._replace(rows=torch.empty_like(shard.rows, device="cpu")) if is_sharded(shard) else None

    try:
        stored = last.load(own.__contains__, room)
    except DamagedCheckpoint as error:
        return Check(name=name, passed=False, detail=str(error))
    stored.pop("random", None)
    difference = first_difference(nest(own), stored)
    detail = f"{last.folder} differs at {difference}" if difference else f"step {step}, bit for bit"
    return Check(name=name, passed=not difference, detail=detail)


def first_difference(expected: Any, found: Any, path: str = "state") -> str | None:
    if isinstance(expected, torch.Tensor):
        alike = isinstance(found, torch.Tensor) and (found.dtype, found.shape) == (expected.dtype, expected.shape)
        return None if alike and torch.equal(_bytes_of(expected), _bytes_of(found)) else path
    if isinstance(expected, list | tuple) and isinstance(found, list | tuple):
        expected, found = dict(enumerate(expected)), dict(enumerate(found))
    if isinstance(expected, dict) and isinstance(found, dict) and expected.keys() == found.keys():
        differences = (first_difference(value, found[key], f"{path}.{key}") for key, value in expected.items())
        return next(filter(None, differences), None)
    return path if isinstance(expected, dict) or type(expected) is not type(found) or expected != found else None


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
