"""An object as a seekable file, for the libraries that read Parquet and tar."""

import io
from collections.abc import Generator
from typing import Any

from nighttrain.ingest.sources.s3_reader import Request, S3Reader
from nighttrain.ingest.sources.unreadable import Unreadable, UnreadableFile

PART_BYTES = 4 << 20


class S3File(io.RawIOBase):
    """Each read is one request."""

    def __init__(self, url: str, reader: S3Reader) -> None:
        self._url, self._reader = url, reader
        self._position, self._size = 0, reader.size(url)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        span = range(self._position, min(self._position + len(buffer), self._size))
        data = self._read(span) if span else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read(self, span: range) -> bytes | memoryview:
        return self._reader.fetch(Request(self._url, span))


class S3Stream(S3File):
    """For reading from front to back: several parts are fetched at once, since one connection is slow."""

    _parts: Generator[bytes | Unreadable, None, None] | None = None
    _number, _part = -1, b""

    def _read(self, span: range) -> memoryview:
        number, offset = divmod(span.start, PART_BYTES)
        if number != self._number:
            if self._parts is None or number != self._number + 1:
                starts = range(number * PART_BYTES, self._size, PART_BYTES)
                self._parts = self._reader.fetch_all(Request(self._url, range(at, at + PART_BYTES)) for at in starts)
            if isinstance(part := next(self._parts), Unreadable):
                raise UnreadableFile(part.reason)
            self._number, self._part = number, part
        return memoryview(self._part)[offset : offset + len(span)]

    def close(self) -> None:
        if self._parts:
            self._parts.close()
        super().close()
