"""Turns the paths, names or ids in a table into absolute paths and S3 URLs."""

import functools
import math
import posixpath
import re
from collections import defaultdict
from urllib.parse import unquote

import pyarrow as pa

from nighttrain.errors import InputError
from nighttrain.ingest.sources.columns import NoColumn
from nighttrain.ingest.sources.listing import joined, list_files, parent
from nighttrain.ingest.sources.names import composed, displayed, is_image, some, split_mentioned, storable
from nighttrain.ingest.sources.sheets import Sheet
from nighttrain.ingest.sources.source import Source
from nighttrain.ingest.sources.unreadable import EMPTY, Unreadable
from nighttrain.storage import Location

_SAMPLES = 64
_S3_URL = re.compile(r"^s3[an]?://", re.IGNORECASE)


class ImageFinder:
    """A cell is a path from the table's folder or the data's; or else the end of the path of just one image."""

    def __init__(self, root: Location, image_folder: str | None) -> None:
        self._is_stated = image_folder is not None
        self._root = joined(root, image_folder or ".")
        self._listing = functools.cache(lambda: list_files(self._root))
        self._by_ending = functools.cache(self._index)

    def resolve(self, rows: pa.Table, sheet: Sheet, notes: list[str]) -> pa.Table:
        """The rows, which are of one split, with whole paths."""
        cells, split = list(map(_tidied, rows["path"].to_pylist())), rows["split"][0].as_py()
        step = math.ceil(len(cells) / _SAMPLES)
        sample, folder = cells[::step], parent(sheet.file)
        bases = [self._root.uri] if self._is_stated else [folder.uri, self._root.uri, parent(folder).uri]
        lost = {base: len(self._missing([_joined(base, cell) for cell in sample])) for base in dict.fromkeys(bases)}
        base = min(lost, key=lost.__getitem__)
        paths = [_joined(base, cell) for cell in cells]
        if 2 * lost[base] >= len(sample):
            paths = [self._search(cell, split, sheet) or path for cell, path in zip(cells, paths, strict=True)]
            if 2 * len(missing := self._missing(paths[::step])) > len(sample):
                raise NoColumn(
                    f"{sheet} mostly names images that are not there, such as {some(missing[:1])}. Write paths "
                    "relative to the table's folder, or s3:// URLs. Or set data.image_folder to the folder to search."
                )
            notes.append(f"In {displayed(sheet.name)}, {cells[0]} is taken to mean {displayed(paths[0])}, and so on.")
        else:  # a file copied from a Mac often spells its accents in another way than the table that names it
            paths = [path if path.isascii() else (self._named(path) or [path])[0] for path in paths]
        return rows.set_column(0, "path", [pa.array(paths, pa.string())])

    def split_of(self, path: str) -> str | None:
        """The split that an image's folders or name mention."""
        names = path.removeprefix(self._root.uri).split("/") if path.startswith(self._root.uri) else []
        return next(filter(None, map(split_mentioned, names)), None)

    def _search(self, cell: str, split: str, sheet: Sheet) -> str | None:
        names = posixpath.normpath(cell.replace("\\", "/")).lstrip("/").split("/")
        endings = ["/".join(names)]
        if self._is_stated:  # the table may be from another machine, or older than a change of format
            endings = ["/".join(names[start:]) for start in range(len(names))]
            endings += [posixpath.splitext(ending)[0] for ending in endings]
        found: list[str] = next(filter(None, map(self._named, endings)), [])
        if len(found) > 1:
            found = [path for path in found if self.split_of(path) == split] or found
        if len(found) > 1:
            error = InputError if is_image(cell) else NoColumn
            raise error(f"{sheet} names {cell}, which could be any of {some(found, 3)}. Set data.image_folder.")
        return found[0] if found else None

    def _named(self, ending: str) -> list[str]:
        return self._by_ending(ending.count("/") + 1).get(composed(ending), [])

    def _index(self, depth: int) -> dict[str, list[str]]:
        """The images by the last `depth` names of their paths, with and without the extension and leading zeros."""
        index = defaultdict(list)
        for folder in self._listing().images:
            for path in self._listing().paths(folder):
                ending = composed("/".join(path.split("/")[-depth:]))
                stem = ending.rpartition(".")[0]
                for key in {ending, stem, stem.lstrip("0")}:
                    index[key].append(path)
        return index

    def _missing(self, paths: list[str]) -> list[str]:
        items = Source(self._root.uri, self._root.endpoint).read(pa.table({"path": paths}))
        return [path for path, item in zip(paths, items, strict=True) if isinstance(item, Unreadable) and item != EMPTY]


def _tidied(cell: str) -> str:
    return unquote(cell.removeprefix("file://")) if cell.startswith("file://") else _S3_URL.sub("s3://", cell)


def _joined(base: str, cell: str) -> str:
    if cell.startswith("s3://"):
        return cell
    if "\\" in cell and not (base.startswith("/") and posixpath.isfile(posixpath.join(base, cell))):
        cell = cell.replace("\\", "/")
    path = cell if cell.startswith("/") else f"{base}/{cell}"
    return storable(joined(Location(uri=base), cell).uri if "./" in cell or "//" in cell else path)
