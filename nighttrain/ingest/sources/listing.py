"""Lists what lies under a folder or an S3 prefix, without opening a file and without the clutter."""

import contextlib
import fnmatch
import functools
import itertools
import os
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nighttrain.common.text import count, did_you_mean
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.ingest.sources import names
from nighttrain.storage import Location

_PATTERN = re.compile(r"(?s)(.*?)/([^/]*(\*|\{[^/]*(\.\.|,)[^/]*\}).*)")
_MOST_NAMES = 1_000_000
_PAPERWORK = re.compile(r"readme|licen[cs]e|copying|notice|citation|(sources|credits)\.|.*_\$folder\$$", re.IGNORECASE)
_CONVERSIONS = {
    **dict.fromkeys(["zip", "gz", "bz2", "xz", "zst", "7z", "rar"], "unpack them first"),
    **dict.fromkeys(["xlsx", "xls", "ods", "numbers"], "save the sheet as CSV"),
    **dict.fromkeys(["heic", "heif", "jxl", "dcm", "dng", "cr2", "nef", "svg"], "convert them to JPEG or PNG"),
    **dict.fromkeys(["arrow", "feather", "tfrecord", "h5", "npy", "npz"], "export the data as Parquet"),
}

Folder = tuple[str, ...]
"""The names that lead from the root to a folder."""


@dataclass
class Listing:
    root: Location
    images: dict[Folder, list[str]] = field(default_factory=dict)
    """File names by folder. Both are sorted."""
    others: dict[str, list[str]] = field(default_factory=dict)
    """All other files by their suffix, relative to the root."""
    is_chosen: bool = False
    """Whether the files were named, singly or by a pattern."""
    links: list[str] = field(default_factory=list)
    """Links that were passed over, since they lead to a folder that is listed already."""

    @property
    def image_count(self) -> int:
        return sum(map(len, self.images.values()))

    def paths(self, folder: Folder) -> list[str]:
        prefix = "/".join((self.root.uri.rstrip("/"), *folder, ""))
        return [names.storable(prefix + name) for name in self.images[folder]]

    def with_suffix(self, suffixes: Collection[str]) -> list[str]:
        return sorted(name for ending in suffixes for name in self.others.get(ending, []))

    def describe_others(self) -> str:
        kinds = [count(len(files), f".{end} file".removeprefix(". ")) for end, files in self.others.items()]
        fixes = [f" For .{ending} files, {_CONVERSIONS[ending]}." for ending in self.others if ending in _CONVERSIONS]
        return f"{names.some(kinds)}.{''.join(fixes[:3])}"


def parent(location: Location) -> Location:
    return joined(location, "..") if location.key or not location.is_s3 else location


def joined(root: Location, path: str) -> Location:
    """`path` is relative to `root`, absolute, or an s3:// URL."""
    whole = path if path.startswith("s3://") else posixpath.join(root.uri, path)
    scheme = "s3://" if whole.startswith("s3://") else ""
    return Location(uri=scheme + posixpath.normpath(whole.removeprefix(scheme)), endpoint=root.endpoint)


def is_file(location: Location) -> bool:
    """False for a folder or a prefix. Raises InputError for a local path that is neither."""
    if location.is_s3:
        from nighttrain.ingest.sources import s3_listing  # local data need not wait for boto3's import

        return s3_listing.is_object(location)
    path = Path(location.path)
    try:
        if path.exists():
            return not path.is_dir()
        hint = did_you_mean(path.name, [other.name for other in path.parent.glob("*")], cutoff=0.6)
    except OSError as error:
        raise InputError(f"data.path: {path} cannot be reached: {error.strerror}.") from error
    fix = names.displayed(hint) or " Give a folder, a table file or an s3:// prefix."
    raise InputError(f"data.path: {path} does not exist.{fix}")


def as_pattern(place: Location) -> tuple[Location, str] | None:
    """The folder and the pattern of a place such as data/train-*.parquet or data/train-{000..146}.tar."""
    match = _PATTERN.fullmatch(place.uri)
    is_a_name = not place.is_s3 and os.path.lexists(place.path)
    return (joined(place, match[1] or "/"), match[2]) if match and not is_a_name else None


def folder_of(place: Location) -> Location:
    if pattern := as_pattern(place):
        is_file(pattern[0])  # to have it refused if it does not exist
        return pattern[0]
    return parent(place) if is_file(place) else place


def list_files(place: Location) -> Listing:
    """Of a folder, of one table or shard, or of a pattern."""
    root, pattern = as_pattern(place) or (place, None)
    if not pattern and is_file(place):
        if names.is_image(place.name):
            raise InputError(f"data.path: {place} is one file. Give the folder that holds the class folders.")
        if (fix := _CONVERSIONS.get(ending := names.suffix(place.name))) and not names.SHARD.search(place.name):
            raise InputError(f"data.path: {place} cannot be read. For .{ending} files, {fix}.")
        return Listing(parent(place), others={ending: [place.name]}, is_chosen=True)
    listing = Listing(root, is_chosen=bool(pattern))
    named, globs = _expanded(pattern) if pattern else (set(), [])
    missing = set(named)
    for folder, files in sorted(_walk_s3(listing.root) if place.is_s3 else _walk(listing.root.path, listing.links)):
        prefix = "/".join((*folder, ""))
        for name in sorted(files):
            is_wanted = not pattern or prefix + name in named or any(glob(prefix + name) for glob in globs)
            if names.is_clutter(name) or not is_wanted:
                continue
            missing.discard(prefix + name)
            if names.is_image(name):
                listing.images.setdefault(folder, []).append(name)
            elif not _PAPERWORK.match(name):
                listing.others.setdefault(names.suffix(name), []).append(prefix + name)
    if missing:
        raise InputError(f"data.path: {root} lacks {names.some(sorted(missing))}, which {pattern} names.")
    return listing


def _expanded(pattern: str) -> tuple[set[str], list[Callable[[str], object]]]:
    """The files that its braces spell out, each of which has to exist; and a test for each spelling with a star."""
    from braceexpand import braceexpand  # nodes do not have it, and list nothing

    try:
        spellings = list(itertools.islice(braceexpand(pattern, escape=False), _MOST_NAMES + 1))
    except ValueError as error:
        raise InputError(f"data.path: {pattern} is not a pattern: {error}.") from error
    if len(spellings) > _MOST_NAMES:
        raise InputError(f"data.path: {pattern} names more than {_MOST_NAMES:,} files. Use * instead.")
    globs = [re.compile(fnmatch.translate(spelling)).match for spelling in spellings if "*" in spelling]
    return {spelling for spelling in spellings if "*" not in spelling}, list(globs)


def real_files(paths: list[str]) -> list[str]:
    """The paths with links resolved. One listing of a folder costs less than a look-up of each of its files."""

    @functools.cache
    def resolved(folder: str) -> tuple[str, set[str]]:
        with contextlib.suppress(OSError), os.scandir(names.openable(folder)) as entries:
            return os.path.realpath(names.openable(folder)), {entry.name for entry in entries if entry.is_symlink()}
        return folder, set()  # on S3, or missing

    files = []
    for folder, _, name in (path.rpartition("/") for path in paths):
        real, links = resolved(folder)
        files.append(os.path.realpath(f"{real}/{name}") if name in links else f"{real}/{name}")
    return files


def _walk_s3(root: Location) -> list[tuple[Folder, list[str]]]:
    from nighttrain.ingest.sources import s3_listing

    by_folder = defaultdict(list)
    for *folder, name in (key.split("/") for key in s3_listing.all_keys(root)):
        if name:  # else a marker that stands for an empty folder
            by_folder[tuple(folder)].append(name)
    return [(folder, files) for folder, files in by_folder.items() if not any(map(names.is_clutter, folder))]


def _walk(root: str, passed_over: list[str]) -> Iterator[tuple[Folder, list[str]]]:
    """Lists each folder once in each split, and never one above the root. Links come last, so a real name wins."""
    top = Path(root).resolve()
    pending: deque[Folder] = deque([()])
    seen = set()
    while pending:
        folder, files = pending.popleft(), []
        path, split = Path(root, *folder).resolve(), next(filter(None, map(names.split_mentioned, folder)), None)
        if (folder and top.is_relative_to(path)) or (path, split) in seen:
            passed_over.append("/".join(folder))
            continue
        seen.add((path, split))
        try:
            for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
                # A link with an image's name is not looked up: a million look-ups take minutes on a network drive.
                if entry.is_symlink() and not names.is_image(entry.name) and os.path.isdir(entry):  # noqa: PTH112
                    if not names.is_clutter(entry.name):
                        pending.append((*folder, entry.name))
                elif entry.is_symlink() or entry.is_file():
                    files.append(entry.name)
                elif entry.is_dir() and not names.is_clutter(entry.name):
                    pending.appendleft((*folder, entry.name))
        except PermissionError as error:
            raise InputError(
                f"{names.displayed(str(path))} cannot be listed. Give this user permission to read it."
            ) from error
        except OSError as error:
            raise InfrastructureError(f"could not list {names.displayed(str(path))}: {error}") from error
        yield folder, files
