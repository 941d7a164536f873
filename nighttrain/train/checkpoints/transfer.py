"""Streams large files to and from a folder or S3, with their checksums."""

import contextlib
import hashlib
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from nighttrain.errors import InfrastructureError
from nighttrain.progress import Ticker
from nighttrain.storage import Location
from nighttrain.train.checkpoints.manifest import FileEntry
from nighttrain.train.checkpoints.uploads import upload_with_retries

CHUNK_BYTES = 8 << 20
_tick = Ticker(every_s=10)
"""A large checkpoint can take longer than `deadlines.stall_s`, though none of its files does. The ticks
have no text, which would take the place of the training's own."""


class _Measuring(io.RawIOBase):
    def __init__(self, target: IO[bytes]) -> None:
        self._target, self._digest, self._size = target, hashlib.sha256(), 0
        self.error: Exception | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        if self.error is None:
            try:
                for start in range(0, len(view), CHUNK_BYTES):  # the S3 writer copies whatever it is given
                    self._digest.update(chunk := view[start : start + CHUNK_BYTES])
                    self._target.write(chunk)
                    _tick()
            except Exception as error:
                # torch.save would bury this under an error of its own, or abort the process.
                self.error = error
        self._size += len(view)
        return len(view)

    def tell(self) -> int:
        return self._size

    def entry(self) -> FileEntry:
        if self.error:
            raise self.error
        return FileEntry(bytes=self._size, sha256=self._digest.hexdigest())


def write_file(target: Location, produce: Callable[[Any], object]) -> FileEntry:
    """`produce` writes the content to the file that it is given. It is called again if the upload fails."""

    def once() -> FileEntry:
        with naming_failures("write", target), _open_writer(target) as file:
            measuring = _Measuring(file)
            produce(measuring)
            return measuring.entry()

    return upload_with_retries(target, once)


def read_file(source: Location, consume: Callable[[bytes], object] = len) -> FileEntry:
    """Passes the content to `consume` in chunks. Raises FileNotFoundError if nothing is there."""
    digest, size = hashlib.sha256(), 0
    with naming_failures("read", source), source.filesystem.open_input_stream(source.path, compression=None) as file:
        while chunk := file.read(4 * CHUNK_BYTES):
            digest.update(chunk)
            size += len(chunk)
            consume(chunk)
            _tick()
    return FileEntry(bytes=size, sha256=digest.hexdigest())


@contextlib.contextmanager
def _open_writer(target: Location) -> Iterator[Any]:
    if target.is_s3:
        from nighttrain.train.checkpoints.multipart import multipart_upload

        with multipart_upload(target) as writer:
            yield writer
        return
    Path(target.path).parent.mkdir(parents=True, exist_ok=True)
    try:
        with Path(target.path).open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # the manifest must not reach the disk before this does
    except OSError:
        Path(target.path).unlink(missing_ok=True)  # on a full disk, this makes room for the run's record
        raise


@contextlib.contextmanager
def naming_failures(action: str, place: Location) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # By name, since a user's writer may use either client, and a folder needs neither.
        of_clients = {"S3Exception", "BotoCoreError", "ClientError"} & {cls.__name__ for cls in type(error).__mro__}
        is_storage = isinstance(error, OSError) or of_clients
        if not is_storage or (action == "read" and isinstance(error, FileNotFoundError)):
            raise
        raise InfrastructureError(f"could not {action} {place}: {error}") from error
