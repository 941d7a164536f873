"""Tells a row that cannot be read, which is skipped, from storage that is down, which is a failure."""

import errno
from dataclasses import dataclass

from nighttrain.errors import InfrastructureError
from nighttrain.ingest.sources.names import displayed

_REASONS = {
    errno.ENOENT: "the file is missing",
    errno.ENOTDIR: "the file is missing",
    errno.ENAMETOOLONG: "the name is too long for a file",
    errno.ELOOP: "it is a loop of symbolic links",
    errno.EISDIR: "it is a folder",
    errno.EACCES: "permission denied",
    errno.EPERM: "permission denied",
}
_ARROW_ERRORS = {"ACCESS_DENIED": errno.EACCES, "is a directory": errno.EISDIR}  # pyarrow gives these no errno


@dataclass(frozen=True)
class Unreadable:
    """Stands in for the bytes of a row that has none."""

    reason: str


EMPTY = Unreadable("the file is empty")
MISSING = Unreadable(_REASONS[errno.ENOENT])
DENIED = Unreadable(_REASONS[errno.EACCES])


class UnreadableFile(Exception):
    """The same as an exception, for the whole of a file."""


def is_storage_error(error: OSError) -> bool:
    """Arrow raises OSError for a damaged Parquet file too."""
    return error.errno is not None or "AWS Error" in str(error)


def unreadable_or_outage(error: OSError, path: str) -> Unreadable:
    """Raises InfrastructureError unless the fault lies with this one file."""
    number = next((number for text, number in _ARROW_ERRORS.items() if text in str(error)), error.errno)
    if number in _REASONS:
        return Unreadable(_REASONS[number])
    raise InfrastructureError(f"could not read {displayed(path)}: {error}") from error
