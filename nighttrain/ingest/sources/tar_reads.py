"""Reads images out of indexed tar shards: by ranges, or from front to back if a shard is compressed."""

import io
import itertools
import os
import tarfile
from collections import defaultdict, deque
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

    def checked(self, header: bytes, image: bytes) -> bytes | Unreadable:
        """The tar header before the image proves that it is still there."""
        if len(image) < self.size:
            return _TRUNCATED
        if header[_SIZE_FIELD].strip(b" \0").lstrip(b"0") != b"%o" % self.size:
            return Unreadable("the shard has changed since it was indexed")
        return image


def read_members(rows: pa.Table, is_compressed: bool, reader: S3Reader) -> Iterator[bytes | Unreadable]:
    columns = (rows[name].to_pylist() for name in ("path", "start", "size", "offset"))
    members = list(itertools.starmap(Member, zip(*columns, strict=True)))
    refusals = [member.refusal() for member in members]
    readable = [member for member, refusal in zip(members, refusals, strict=True) if not refusal]
    if is_compressed:
        images = in_order(readable, lambda run: _streamed(run, reader))
    else:  # the splits of a data set may lie in different places, but one split's shards lie together
        images = (
            _by_ranges(readable, reader) if readable and readable[0].shard.startswith("s3://") else _from_disk(readable)
        )
    return (refusal or next(images) for refusal in refusals)


def _from_disk(members: list[Member]) -> Iterator[bytes | Unreadable]:
    for shard, run in itertools.groupby(members, lambda member: member.shard):
        wanted = deque(run)
        try:
            with io.FileIO(openable(shard)) as file:
                while wanted:
                    header = os.pread(file.fileno(), _HEADER, wanted[0].start - _HEADER)
                    image = os.pread(file.fileno(), wanted[0].size, wanted[0].start)
                    yield wanted.popleft().checked(header, image)
        except OSError as error:
            yield from [unreadable_or_outage(error, shard)] * len(wanted)


def _by_ranges(members: list[Member], reader: S3Reader) -> Iterator[bytes | Unreadable]:
    windows = [members[first : first + _WINDOW_ROWS] for first in range(0, len(members), _WINDOW_ROWS)]
    runs = [_neighbours(window) for window in windows]
    requests = (Request(run[0].shard, range(run[0].start - _HEADER, run[-1].end)) for window in runs for run in window)
    answers = reader.fetch_all(requests)
    for window, coming in zip(windows, map(iter, runs), strict=True):
        fetched: dict[Member, tuple[bytes | Unreadable, int]] = {}
        for member in window:
            if member not in fetched:  # the runs are in the order in which they are first needed
                run = next(coming)
                fetched |= dict.fromkeys(run, (next(answers), run[0].start - _HEADER))
            data, first = fetched[member]
            if isinstance(data, bytes):
                start = member.start - first
                data = member.checked(data[start - _HEADER : start], data[start : start + member.size])
            yield data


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
                    tar.fileobj.seek(wanted[-1].start - _HEADER)
                    header, image = tar.fileobj.read(_HEADER), tar.fileobj.read(wanted[-1].size)
                    yield wanted[-1], wanted.pop().checked(header, image)
        except DAMAGE:
            fault = Unreadable("the shard is truncated or damaged")
        except UnreadableFile as error:
            fault = Unreadable(str(error))
        except OSError as error:
            fault = unreadable_or_outage(error, shard)
        yield from ((member, fault) for member in wanted)
