"""Packs documents into rows of tokens, and stores those in shards.

A split is one stream, in which the end token stands between documents. A row has the next `length` tokens as its
targets, and the tokens before them as its inputs, so every token is a target once.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from nighttrain.ingest.text.corpus import Corpus, Reading, TextFile
from nighttrain.ingest.text.tokenizer import Tokenizer
from nighttrain.storage import Location, retry

SHARD_TOKENS = 1 << 21
BYTES_PER_TASK = 64 << 20
CHARACTERS_AT_ONCE = 1 << 20


class TokenShard(BaseModel):
    name: str
    tokens: int
    """Its targets. The token before them is stored too."""
    sha256: str


class Packed(BaseModel):
    shards: dict[str, list[TokenShard]] = {"train": [], "val": []}
    left_over: int = 0
    """Training tokens that did not fill a last row. The last row of validation is padded instead."""
    reading: Reading = Reading()

    def add(self, other: "Packed") -> None:
        self.shards = {split: shards + other.shards[split] for split, shards in self.shards.items()}
        self.left_over += other.left_over
        self.reading.add(other.reading)

    def tokens(self, split: str) -> int:
        return sum(shard.tokens for shard in self.shards[split])


def token_type(vocabulary_size: int) -> np.dtype[Any]:
    return np.dtype("<u2" if vocabulary_size <= 1 << 16 else "<u4")


def tasks(corpus: Corpus) -> list[list[TextFile]]:
    """The files of each stream. They follow from the text alone, so any cluster packs the same rows."""
    groups: list[list[TextFile]] = []
    size = BYTES_PER_TASK
    for file in corpus.files:
        if size >= BYTES_PER_TASK:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.bytes
    return groups


def pack(corpus: Corpus, files: list[TextFile], tokenizer: Tokenizer, length: int, prefix: Location) -> Packed:
    packed = Packed()
    streams = {split: _Stream(tokenizer, length, prefix, split) for split in packed.shards}
    for file in files:
        last_split = ""
        for document in packed.reading.readable(file, corpus.documents(file)):
            split = corpus.split_of(file, document)
            streams[split].add(document.text, continues=document.continues and split == last_split)
            last_split = split
    packed.left_over = streams["train"].close(pad=False)
    streams["val"].close(pad=True)
    packed.shards = {split: stream.shards for split, stream in streams.items()}
    return packed


class _Stream:
    def __init__(self, tokenizer: Tokenizer, length: int, prefix: Location, split: str) -> None:
        self._tokenizer, self._length, self._prefix, self._split = tokenizer, length, prefix, split
        self._end = np.array([tokenizer.end_token], token_type(tokenizer.size))
        self._tokens, self._characters = self._end[:0], 0
        self._texts: list[tuple[str, bool]] = []
        self.shards: list[TokenShard] = []

    def add(self, text: str, continues: bool) -> None:
        self._texts.append((text, continues))
        self._characters += len(text)
        if self._characters >= CHARACTERS_AT_ONCE:
            self._encode()

    def close(self, pad: bool) -> int:
        """Returns how many tokens are left over."""
        self._encode()
        if not len(self._tokens):
            return 0
        self._tokens = np.concatenate([self._tokens, self._end])
        targets = len(self._tokens) - 1
        left_over = 0 if pad else targets % self._length
        if targets > left_over:
            self._store(targets - left_over)
        return left_over

    def _encode(self) -> None:
        self._tokens = np.concatenate([self._tokens, *self._pieces()], dtype=self._end.dtype, casting="unsafe")
        self._texts, self._characters = [], 0
        while len(self._tokens) > (whole_rows := SHARD_TOKENS // self._length * self._length):
            self._store(whole_rows)

    def _pieces(self) -> Iterator[NDArray[Any]]:
        encoded = self._tokenizer.encode([text for text, _ in self._texts])
        for tokens, (_, continues) in zip(encoded, self._texts, strict=True):
            yield from [tokens] if continues else [self._end, tokens]

    def _store(self, targets: int) -> None:
        content, self._tokens = self._tokens[: targets + 1].tobytes(), self._tokens[targets:]
        file = self._prefix.model_copy(update={"uri": f"{self._prefix}-{self._split}-{len(self.shards)}.tokens"})
        retry(lambda: file.write_bytes(content))
        self.shards.append(TokenShard(name=file.name, tokens=targets, sha256=hashlib.sha256(content).hexdigest()))
