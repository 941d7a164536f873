"""Reads images out of indexed tar shards: by ranges, or from front to back if a shard is compressed."""

import itertools
import os
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from nighttrain.ingest import limits
from nighttrain.ingest.sources.names import openable
from nighttrain.ingest.sources.reorder import Found, in_order
from nighttrain.ingest.sources.s3_reader import Request, S3Reader
from nighttrain.ingest.sources.tar_index import DAMAGE, open_tar
from nighttrain.ingest.sources.unreadable import EMPTY, Unreadable, UnreadableFile, unreadable_or_outage

_HEADER = tarfile.BLOCKSIZE
_SIZE_FIELD = slice(124, 135)
_WINDOW_ROWS = 256  # neighbours in a shard share a request if they are wanted within this many rows
_MOST_GAP = 128 << 10
_MOST_SPAN = 8 << 20
_TRUNCATED = Unreadable("the shard is truncated")


class Member(NamedTuple):
    shard: str
    start: int
    size: int
    offset: int
    """The number of its sample in the shard."""

    @property
    def end(self) -> int:
        return self.start + self.size

    def refusal(self) -> Unreadable | None:
        if self.start < 0:
            return Unreadable("the sample has no image")
        return limits.too_large(self.size) if self.size else EMPTY

    def out_of(self, data: bytes, first: int) -> bytes | Unreadable:
        """`data` is the shard from byte `first` on, with this member's header, which proves that it is still there."""
        start = self.start - first
        if len(data) < start + self.size:
            return _TRUNCATED
        if data[start - _HEADER : start][_SIZE_FIELD].strip(b" \0").lstrip(b"0") != b"%o" % self.size:
            return Unreadable("the shard has changed since it was indexed")
        return data[start : start + self.size]


def read_members(rows: pa.Table, is_compressed: bool, reader: S3Reader) -> Iterator[bytes | Unreadable]:
    columns = (rows[name].to_pylist() for name in ("path", "start", "size", "offset"))
    members = list(itertools.starmap(Member, zip(*columns, strict=True)))
    refusals = [member.refusal() for member in members]
    readable = [member for member, refusal in zip(members, refusals, strict=True) if not refusal]
    images = in_order(readable, lambda run: _streamed(run, reader)) if is_compressed else _by_ranges(readable, reader)
    return (refusal or next(images) for refusal in refusals)


def _by_ranges(members: list[Member], reader: S3Reader) -> Iterator[bytes | Unreadable]:
    windows = [members[first : first + _WINDOW_ROWS] for first in range(0, len(members), _WINDOW_ROWS)]
    runs = [_neighbours(window) for window in windows]
    requests = [_request(run) for of_window in runs for run in of_window]
    answers = reader.fetch_all(request for request in requests if request.url.startswith("s3://"))
    for window, of_window in zip(windows, runs, strict=True):
        held: dict[Member, bytes | Unreadable] = {}
        coming = iter(of_window)
        for member in window:
            if member not in held:  # the runs are in the order in which they are first needed
                url, span = _request(run := next(coming))
                assert span is not None
                data = next(answers) if url.startswith("s3://") else _read_range(url, span)
                held |= {one: data if isinstance(data, Unreadable) else one.out_of(data, span.start) for one in run}
            yield held[member]


def _neighbours(members: list[Member]) -> list[list[Member]]:
    turns = {member: turn for turn, member in enumerate(dict.fromkeys(members))}
    runs: list[list[Member]] = []
    for member in sorted(turns):
        run = runs[-1] if runs and runs[-1][0].shard == member.shard else None
        if run and member.start - run[-1].end <= _MOST_GAP and member.end - run[0].start <= _MOST_SPAN:
            run.append(member)
        else:
            runs.append([member])
    return sorted(runs, key=lambda run: min(map(turns.__getitem__, run)))


def _request(run: list[Member]) -> Request:
    return Request(run[0].shard, range(run[0].start - _HEADER, run[-1].end))


def _read_range(path: str, span: range) -> bytes | Unreadable:
    try:
        with open(openable(path), "rb", buffering=0) as file:  # noqa: PTH123
            return os.pread(file.fileno(), len(span), span.start)
    except OSError as error:
        return unreadable_or_outage(error, path)


def _streamed(members: list[Member], reader: S3Reader) -> Iterator[Found[Member]]:
    by_shard = defaultdict(list)
    for member in members:
        by_shard[member.shard].append(member)
    for shard, wanted in by_shard.items():
        wanted.sort(reverse=True)
        fault = _TRUNCATED
        try:
            with open_tar(shard, reader) as (tar, _):
                while wanted:
                    tar.fileobj.seek(first := wanted[-1].start - _HEADER)
                    data = tar.fileobj.read(wanted[-1].end - first)
                    yield wanted[-1], wanted.pop().out_of(data, first)
        except DAMAGE:
            fault = Unreadable("the shard is truncated or damaged")
        except UnreadableFile as error:
            fault = Unreadable(str(error))
        except OSError as error:
            fault = unreadable_or_outage(error, shard)
        yield from ((member, fault) for member in wanted)
