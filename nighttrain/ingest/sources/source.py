"""Reads the bytes of the rows that an index names."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from nighttrain.ingest import limits
from nighttrain.ingest.sources.embedded import first_rows, read_embedded
from nighttrain.ingest.sources.names import displayed, openable
from nighttrain.ingest.sources.s3_reader import Request, S3Reader
from nighttrain.ingest.sources.tar_reads import read_members
from nighttrain.ingest.sources.traffic import Meter
from nighttrain.ingest.sources.unreadable import EMPTY, Unreadable, UnreadableFile, unreadable_or_outage


@dataclass(frozen=True)
class Source:
    """All that a worker needs, besides rows of the index, to fetch images. It holds no credentials."""

    root: str
    """The folder or prefix that names are shown relative to."""
    endpoint: str | None = None
    image_column: str | None = None
    """If the images are in Parquet files, their column, as a dotted path."""
    shards: Literal["plain", "compressed"] | None = None
    """If the images are in tar shards, of which kind."""

    @property
    def is_sequential(self) -> bool:
        """Whether an image can only be reached through those before it."""
        return self.image_column is not None or self.shards == "compressed"

    def read(self, rows: pa.Table, meter: Meter | None = None) -> Iterator[bytes | Unreadable]:
        """One item for each row, in the order given. Raises InfrastructureError if storage fails."""
        reader = S3Reader(self.endpoint, meter)
        if self.shards:
            return read_members(rows, self.is_sequential, reader)
        if self.image_column is not None:
            return read_embedded(rows, self.image_column, reader)
        paths: list[str] = rows["path"].to_pylist()  # a table may name both objects and files
        objects = reader.fetch_all(Request(path) for path in paths if path.startswith("s3://"))
        return ((next(objects) if path.startswith("s3://") else _read_file(path)) or EMPTY for path in paths)

    def relative_paths(self, rows: pa.Table) -> list[str]:
        root = self.root.rstrip("/") + "/"
        return [path.removeprefix(root) for path in rows["path"].to_pylist()]

    def name(self, row: dict[str, Any]) -> str:
        """What to call a row in a message. Rows of a Parquet file count from 0."""
        name = displayed(row["path"].removeprefix(self.root.rstrip("/") + "/"))
        if self.shards:
            return f"{name}/{displayed(row['member'])}"
        if self.image_column is None:
            return name
        try:
            start = first_rows(row["path"], self.endpoint)[row["row_group"]]
        except (OSError, UnreadableFile, pa.ArrowInvalid, IndexError):  # its footer may be the very thing that is lost
            return f"{name} row {row['offset']} of row group {row['row_group']}"
        return f"{name} row {start + row['offset']}"


def _read_file(path: str) -> bytes | Unreadable:
    try:
        with io.FileIO(openable(path)) as file:
            return limits.too_large(os.fstat(file.fileno()).st_size) or file.readall()
    except OSError as error:
        return unreadable_or_outage(error, path)
