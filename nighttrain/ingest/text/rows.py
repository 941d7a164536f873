"""A split's packed rows, as a map-style data set that holds only a few of its shards."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nighttrain.errors import CheckError
from nighttrain.ingest.text.packing import TokenShard, token_type
from nighttrain.storage import Location, retry

SHARDS_PER_WINDOW = 16
PADDING = -100  # the target that torch's cross-entropy ignores


class TokenRows:
    def __init__(self, folder: Location, shards: list[TokenShard], length: int, vocabulary_size: int) -> None:
        self._folder, self._shards, self._length, self._type = folder, shards, length, token_type(vocabulary_size)
        self._starts = np.cumsum([0, *(-(-shard.tokens // length) for shard in shards)])
        self._windows = [[number] for number in range(len(shards))]
        self._current: list[int] = []
        self._held: dict[int, Future[NDArray[Any]]] = {}
        self._pool = ThreadPoolExecutor(4, thread_name_prefix="tokens")

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, row: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        number = int(self._starts.searchsorted(row, side="right")) - 1
        start = (row - self._starts[number]) * self._length
        tokens = self._tokens(number)[start : start + self._length + 1].astype(np.int64)
        if missing := self._length + 1 - len(tokens):
            return np.pad(tokens[:-1], (0, missing)), np.pad(tokens[1:], (0, missing), constant_values=PADDING)
        return tokens[:-1], tokens[1:]

    def order(self, random: np.random.Generator) -> NDArray[np.int64]:
        """Shuffles the shards, and the rows within each window of them. The next window is then read ahead."""
        shards = random.permutation(len(self._shards)).tolist()
        self._windows = [shards[at : at + SHARDS_PER_WINDOW] for at in range(0, len(shards), SHARDS_PER_WINDOW)]
        self._current = []
        rows = [np.concatenate([np.arange(*self._starts[one : one + 2]) for one in window]) for window in self._windows]
        return np.concatenate([random.permutation(window) for window in rows])

    def _tokens(self, number: int) -> NDArray[Any]:
        if number not in self._current:
            at = next(at for at, window in enumerate(self._windows) if number in window)
            self._current, wanted = self._windows[at], [one for its in self._windows[at : at + 2] for one in its]
            self._held = {one: self._held.get(one) or self._pool.submit(self._read, one) for one in wanted}
        return self._held[number].result()

    def _read(self, number: int) -> NDArray[Any]:
        file = self._folder / self._shards[number].name
        content = retry(file.read_bytes)
        if hashlib.sha256(content).hexdigest() != self._shards[number].sha256:
            raise CheckError(f"{file} is damaged: its checksum has changed since it was written")
        return np.frombuffer(content, self._type)
