"""Reads the bytes of the rows that an index names."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nighttrain.ingest import limits
from nighttrain.ingest.sources.embedded import first_rows, read_embedded
from nighttrain.ingest.sources.names import displayed, openable
from nighttrain.ingest.sources.threads import map_ahead
from nighttrain.ingest.sources.unreadable import Unreadable, unreadable_or_outage
from nighttrain.storage import Location

_S3_THREADS = 16
EMPTY = Unreadable("the file is empty")


@dataclass(frozen=True)
class Source:
    """All that a worker needs, besides rows of the index, to fetch images. It holds no credentials."""

    root: str
    """The folder or prefix that names are shown relative to."""
    endpoint: str | None = None
    image_column: str | None = None
    """The Parquet column that holds the images, as a dotted path; None if each image is a file."""

    @property
    def embedded(self) -> bool:
        return self.image_column is not None

    def read(self, rows: pa.Table) -> Iterator[bytes | Unreadable]:
        """One item for each row, in the order given. Raises InfrastructureError if storage fails."""
        if self.image_column is not None:
            return read_embedded(rows, self.image_column, self.endpoint)
        paths: list[str] = rows["path"].to_pylist()
        if any(path.startswith("s3://") for path in paths):
            fetched = zip(paths, map_ahead(self._read_object, paths, _S3_THREADS), strict=True)
            return (item or self._read_object(url, ahead=False) or EMPTY for url, item in fetched)
        return map(_read_file, paths)

    def relative_paths(self, rows: pa.Table) -> list[str]:
        root = self.root.rstrip("/") + "/"
        return [path.removeprefix(root) for path in rows["path"].to_pylist()]

    def name(self, row: dict[str, Any]) -> str:
        """What to call a row in a message. Rows of a Parquet file count from 0."""
        name = displayed(row["path"].removeprefix(self.root.rstrip("/") + "/"))
        if self.image_column is None:
            return name
        try:
            start = first_rows(row["path"], self.endpoint)[row["row_group"]]
        except (OSError, pa.ArrowInvalid, IndexError):  # the file's footer may be the very thing that is lost
            return f"{name} row {row['offset']} of row group {row['row_group']}"
        return f"{name} row {start + row['offset']}"

    def _read_object(self, url: str, ahead: bool = True) -> bytes | Unreadable | None:
        """None for an object that is too large to fetch `ahead` of its turn."""
        if not url.startswith("s3://"):  # a table may name both objects and files
            return None if ahead else _read_file(url)
        location = Location(uri=url, endpoint=self.endpoint)
        try:
            with location.filesystem.open_input_file(location.path) as file:
                if ahead and file.size() > limits.READ_AHEAD_BYTES:
                    return None
                return limits.too_large(file.size()) or bytes(file.read()) or EMPTY
        except pa.ArrowInvalid:
            return Unreadable("it is not the URL of an object")
        except OSError as error:
            return unreadable_or_outage(error, url)


def _read_file(path: str) -> bytes | Unreadable:
    try:
        with io.FileIO(openable(path)) as file:
            return limits.too_large(os.fstat(file.fileno()).st_size) or file.readall() or EMPTY
    except OSError as error:
        return unreadable_or_outage(error, path)
