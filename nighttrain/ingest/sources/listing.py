"""Lists what lies under a folder or an S3 prefix, without opening a file and without the clutter."""

import difflib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from nighttrain.errors import InfrastructureError, InputError
from nighttrain.ingest.sources.names import (
    IMAGE_SUFFIXES,
    PARQUET_SUFFIXES,
    TEXT_TABLE_SUFFIXES,
    is_clutter,
    printable,
    suffix,
)
from nighttrain.storage import Location

if TYPE_CHECKING:
    from nighttrain.ingest.sources.s3_listing import Bucket

_PAPERWORK = re.compile(r"readme|licen[cs]e|copying|notice|citation|.*_\$folder\$$", re.IGNORECASE)

Folder = tuple[str, ...]
"""The names that lead from the root to a folder."""


@dataclass
class Listing:
    root: Location
    images: dict[Folder, list[str]] = field(default_factory=dict)
    """File names by folder. Both are sorted."""
    tables: list[str] = field(default_factory=list)
    """Parquet and text tables, relative to the root and sorted."""
    others: Counter[str] = field(default_factory=Counter)
    """How many files there are with each other suffix."""

    @property
    def image_count(self) -> int:
        return sum(map(len, self.images.values()))


def is_file(location: Location) -> bool:
    """False for a folder or a prefix. Raises InputError for a local path that is neither."""
    if location.is_s3:
        return _bucket(location).is_object()
    path = Path(location.path)
    try:
        if path.exists():
            return not path.is_dir()
        near = difflib.get_close_matches(path.name, subfolders(Location(uri=str(path.parent))), n=1)
    except OSError as error:
        raise InputError(f"data.path: {path} cannot be reached: {error.strerror}.") from error
    fix = f"Did you mean {printable(near[0])}?" if near else "Give a folder, a table file or an s3:// prefix."
    raise InputError(f"data.path: {path} does not exist. {fix}")


def subfolders(location: Location) -> list[str]:
    """The names of the folders directly inside; none if it cannot be listed."""
    if location.is_s3:
        names = [name.rstrip("/") for name in _bucket(location).folders()]
    else:
        try:
            _, names = _entries(Path(location.path))
        except OSError:
            names = []
    return sorted(name for name in names if name and not is_clutter(name))


def list_files(root: Location) -> Listing:
    listing = Listing(root)
    for folder, names in sorted(_walk_s3(root) if root.is_s3 else _walk(root.path)):
        _add(listing, folder, names)
    listing.tables.sort()
    return listing


def _add(listing: Listing, folder: Folder, names: Iterable[str]) -> None:
    images = []
    for name in names:
        if is_clutter(name):
            continue
        ending = suffix(name)
        if ending in IMAGE_SUFFIXES:
            images.append(name)
        elif ending in PARQUET_SUFFIXES or ending in TEXT_TABLE_SUFFIXES:
            listing.tables.append("/".join((*folder, name)))
        elif not _PAPERWORK.match(name):
            listing.others[ending] += 1
    if images:
        listing.images[folder] = sorted(images)


def _bucket(location: Location) -> "Bucket":
    from nighttrain.ingest.sources.s3_listing import Bucket  # local data need not wait for boto3's import

    return Bucket(location)


def _walk_s3(root: Location) -> Iterator[tuple[Folder, list[str]]]:
    by_folder = defaultdict(list)
    for key in _bucket(root).all_keys():
        folder, _, name = key.rpartition("/")
        if name:  # else a marker that stands for an empty folder
            by_folder[folder].append(name)
    for path, names in by_folder.items():
        parts = tuple(path.split("/")) if path else ()
        if not any(map(is_clutter, parts)):
            yield parts, names


def _walk(root: str) -> Iterator[tuple[Folder, list[str]]]:
    """Follows links, except to a folder that the link itself lies in."""
    pending: list[tuple[Path, Folder, frozenset[tuple[int, int]]]]
    pending = [(Path(root), (), frozenset(map(_identity, Path(root).parents)))]
    while pending:
        path, folder, above = pending.pop()
        try:
            if (identity := _identity(path)) in above:
                continue
            files, folders = _entries(path)
        except PermissionError as error:
            raise InputError(
                f"{printable(str(path))} cannot be listed: give this user permission to read it."
            ) from error
        except OSError as error:
            raise InfrastructureError(f"could not list {printable(str(path))}: {error}") from error
        pending += [(path / name, (*folder, name), above | {identity}) for name in folders if not is_clutter(name)]
        yield folder, files


def _entries(path: Path) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                files.append(entry.name)
            elif entry.is_symlink():
                # A link with an image's name is not looked up: a million look-ups take minutes on a network drive.
                is_folder = suffix(entry.name) not in IMAGE_SUFFIXES and os.path.isdir(entry)  # noqa: PTH112
                (folders if is_folder else files).append(entry.name)
            elif entry.is_dir():
                folders.append(entry.name)
    return files, folders


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
