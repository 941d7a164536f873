"""Turns the paths in a table into absolute paths and S3 URLs."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from nighttrain.errors import InputError
from nighttrain.ingest.sources.columns import NoColumn
from nighttrain.ingest.sources.listing import subfolders
from nighttrain.ingest.sources.names import (
    composed,
    decomposed,
    is_image,
    openable,
    printable,
    some,
    split_mentioned,
    storable,
)
from nighttrain.ingest.sources.sheets import Sheet
from nighttrain.ingest.sources.unreadable import unreadable_or_outage
from nighttrain.storage import Location

_SAMPLES = 8
_MAX_SUBFOLDERS = 20
_SUFFIXES = ("", ".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".tif")
_S3_URL = re.compile(r"s3[an]?://", re.IGNORECASE)
_ELSEWHERE = re.compile(r"[a-zA-Z][a-zA-Z0-9+]*://|[a-zA-Z]:[\\/]")


def resolve_paths(cells: Sequence[str], sheet: Sheet, root: Location, split: str | None, notes: list[str]) -> list[str]:
    """Relative paths start at the table's folder or, if no image is there, at the one nearby that has them."""
    if not cells:
        return []
    cells = [_tidied(cell, sheet) for cell in cells]
    sample = [*cells[:: -(-len(cells) // _SAMPLES)], cells[-1]]
    folder = sheet.file.uri.rpartition("/")[0]
    endings = _SUFFIXES[:1] if any(map(is_image, sample)) else _SUFFIXES
    for bases in _places(folder, root, split):
        for ending in endings:
            found = [base for base in bases if any(_exists(_joined(base, cell + ending), root) for cell in sample)]
            if len(found) > 1:
                raise InputError(
                    f"{sheet} names files, such as {sample[0]}, that are in several folders: {some(found)}. "
                    "Write each path relative to the table."
                )
            if found:
                if (found[0], ending) != (folder, ""):
                    example = printable(_joined(found[0], sample[0] + ending))
                    notes.append(f"In {printable(sheet.name)}, {sample[0]} is taken to mean {example}, and so on.")
                return [_as_spelled_on_disk(_joined(found[0], cell + ending)) for cell in cells]
    raise (InputError if any(map(is_image, sample)) else NoColumn)(
        f"{sheet} names images that are not there, such as {printable(_joined(folder, sample[0]))}. "
        "A path must be absolute, an s3:// URL, or relative to the table's folder."
    )


def _tidied(cell: str, sheet: Sheet) -> str:
    if ":" in cell:
        if url := _S3_URL.match(cell):
            return f"s3://{cell[url.end() :]}"
        if cell.startswith("file://"):
            return unquote(cell.removeprefix("file://"))
        if _ELSEWHERE.match(cell):
            raise InputError(
                f"{sheet} names {cell}, which is neither a path on this machine nor an s3:// URL. "
                "Put the images beside the table, and write their paths relative to it."
            )
    return cell


def _places(folder: str, root: Location, split: str | None) -> Iterator[list[str]]:
    """Folders that paths may be relative to, the likeliest first. Those yielded together are equally likely."""
    yield [folder]
    if folder != root.uri:
        yield [root.uri]
    if "/" in folder.removeprefix("s3://").strip("/"):
        yield [folder.rpartition("/")[0]]
    inner = [root.uri]
    for _ in range(2):
        inner = [f"{at}/{name}" for at in inner for name in subfolders(Location(uri=at, endpoint=root.endpoint))]
        if len(inner) > _MAX_SUBFOLDERS:
            return
        mine = [at for at in inner if split_mentioned(at.removeprefix(root.uri)) == (split or "train")]
        yield mine
        yield [at for at in inner if at not in mine]


def _joined(base: str, cell: str) -> str:
    if cell.startswith("s3://"):
        return cell
    if "\\" in cell and not (base.startswith("/") and _is_file(posixpath.join(base, cell))):
        cell = cell.replace("\\", "/")
    path = cell if cell.startswith("/") else f"{base}/{cell}"
    if "./" in cell or "//" in cell:
        scheme = "s3://" if path.startswith("s3://") else ""
        path = scheme + posixpath.normpath(path.removeprefix(scheme))
    return storable(path)


def _as_spelled_on_disk(path: str) -> str:
    """A file copied from a Mac often spells its accents in another way than the table that names it."""
    if path.isascii() or not path.startswith("/") or composed(path) == decomposed(path) or _is_file(path):
        return path
    spelled = ""
    for name in path.split("/")[1:]:
        forms = (f"{spelled}/{form}" for form in (name, composed(name), decomposed(name)))
        spelled = next((form for form in forms if posixpath.exists(openable(form))), f"{spelled}/{name}")
    return spelled


def _is_file(path: str) -> bool:
    try:
        return Path(openable(path)).is_file()
    except OSError:
        return False


def _exists(path: str, root: Location) -> bool:
    if not path.startswith("s3://"):
        return _is_file(_as_spelled_on_disk(path))
    location = Location(uri=path, endpoint=root.endpoint)
    try:
        location.filesystem.open_input_file(location.path).close()
    except ValueError:
        return False
    except OSError as error:
        unreadable_or_outage(error, path)
        return False
    return True
