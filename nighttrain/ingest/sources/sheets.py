"""One view of a table, whether it is Parquet or text."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from nighttrain.errors import InputError
from nighttrain.ingest.sources.embedded import open_file
from nighttrain.ingest.sources.names import PARQUET_SUFFIXES, printable, suffix
from nighttrain.ingest.sources.text_tables import parse_text_table
from nighttrain.ingest.sources.unreadable import is_storage_error, unreadable_or_outage
from nighttrain.storage import Location

_BULKY_BYTES = 1 << 16
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Sheet:
    file: Location
    name: str
    """The file's path within the data set."""
    types: dict[str, pa.DataType]
    """By column. A struct's fields are columns of their own, such as image.bytes."""
    read: Callable[[str], pa.Array]
    """A whole column. Never call it on images."""
    head: Callable[[str], list[object]]
    """The first values of a column that are not null."""
    row_groups: list[int] = field(default_factory=list)
    """How many rows each has."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """By column, the names that Hugging Face gave its numbers."""
    bulky: frozenset[str] = frozenset()
    """Columns that are too large to be all null. A look at one of them costs a whole page."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return printable(self.file.uri)


@contextlib.contextmanager
def open_sheet(file: Location, name: str) -> Iterator[Sheet]:
    shown = printable(file.uri)
    try:
        with open_file(file) as opened:
            if suffix(name) in PARQUET_SUFFIXES or opened.read(4) == b"PAR1":
                yield _parquet_sheet(file, name, pq.ParquetFile(opened))
            else:
                opened.seek(0)
                yield _text_sheet(file, name, opened.read())
    except (OSError, pa.ArrowInvalid) as error:
        if isinstance(error, OSError) and is_storage_error(error):
            raise InputError(f"{shown} cannot be read: {unreadable_or_outage(error, file.uri).reason}.") from error
        raise InputError(
            f"{shown} is not a whole Parquet file ({str(error).splitlines()[0]}). "
            "Copy or download it again; in a Git repository, run `git lfs pull`."
        ) from error


def _text_sheet(file: Location, name: str, data: bytes) -> Sheet:
    notes: list[str] = []
    columns = parse_text_table(data, printable(file.uri), notes)
    types = dict.fromkeys(columns, pa.string())
    return Sheet(file, name, types, columns.__getitem__, lambda column: _head(columns[column]), notes=notes)


def _parquet_sheet(file: Location, name: str, parquet: pq.ParquetFile) -> Sheet:
    stored = {column.name: column.type for column in parquet.schema_arrow.empty_table().flatten().schema}
    stored = {column: kind.value_type if pa.types.is_dictionary(kind) else kind for column, kind in stored.items()}
    partitions = {key: value for key, value in _hive_partitions(name).items() if key not in stored}

    @functools.cache
    def read(column: str) -> pa.Array:
        if column in partitions:
            return pa.repeat(pa.scalar(partitions[column], pa.string()), parquet.metadata.num_rows)
        return parquet.read([column]).flatten().column(0).cast(stored[column]).combine_chunks()

    def head(column: str) -> list[object]:
        if not is_binary(stored.get(column, pa.string())):
            return _head(read(column))
        with open_file(file) as again:
            streamed = pq.ParquetFile(again, metadata=parquet.metadata, buffer_size=1 << 20, pre_buffer=False)
            for batch in streamed.iter_batches(16, columns=[column]):
                return _head(pa.table(batch).flatten().column(0))
        return []

    sizes = [parquet.metadata.row_group(number).num_rows for number in range(parquet.num_row_groups)]
    types = stored | dict.fromkeys(partitions, pa.string())
    return Sheet(file, name, types, read, head, sizes, _class_names(parquet.schema_arrow), _bulky(parquet.metadata))


def is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _head(column: pa.Array) -> list[object]:
    return [value for value in column.slice(0, 200).to_pylist() if value is not None]


def _hive_partitions(name: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _bulky(footer: pq.FileMetaData) -> frozenset[str]:
    if not footer.num_row_groups:
        return frozenset()
    chunks = map(footer.row_group(0).column, range(footer.num_columns))
    return frozenset(chunk.path_in_schema for chunk in chunks if chunk.total_uncompressed_size > _BULKY_BYTES)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {
            column: [str(name) for name in feature["names"]]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
