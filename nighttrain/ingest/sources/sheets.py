"""One view of a table, whether it is Parquet or text."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nighttrain.errors import InputError
from nighttrain.ingest.sources.embedded import open_file
from nighttrain.ingest.sources.names import PARQUET_SUFFIXES, displayed, suffix
from nighttrain.ingest.sources.text_tables import parse_text_table
from nighttrain.ingest.sources.unreadable import UnreadableFile, is_storage_error, unreadable_or_outage
from nighttrain.storage import Location

BINARY = {pa.binary(), pa.large_binary(), pa.binary_view()}
TEXT = {pa.string(), pa.large_string(), pa.string_view()}
_NULL_PARTITIONS = {"__HIVE_DEFAULT_PARTITION__", "NULL", "null", "nan", "<NA>"}


@dataclass(frozen=True)
class Sheet:
    file: Location
    name: str
    """The file's path within the data set."""
    types: dict[str, pa.DataType]
    """By column. A struct's fields are columns of their own, such as image.bytes."""
    read: Callable[[str], pa.Array]
    """A whole column. Never call it on images."""
    row_groups: list[int] = field(default_factory=list)
    """How many rows each has."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """By column, the names that Hugging Face gave its numbers."""

    def __str__(self) -> str:
        return displayed(self.file.uri)

    def head(self, column: str) -> list[object]:
        """The first values that are not null."""
        return list(self.read(column).slice(0, 200).drop_null().to_pylist())

    def text(self, column: str) -> pa.Array:
        text = pc.utf8_trim_whitespace(self.read(column).cast(pa.string()))
        return pc.if_else(pc.equal(text, ""), None, text)


@contextlib.contextmanager
def open_sheet(file: Location, name: str) -> Iterator[Sheet]:
    shown = displayed(file.uri)
    try:
        with open_file(file) as opened:
            if suffix(name) in PARQUET_SUFFIXES or opened.read(4) == b"PAR1":
                yield _parquet_sheet(file, name, pq.ParquetFile(opened, pre_buffer=False))
            else:
                opened.seek(0)
                columns = parse_text_table(opened.read(), shown)
                yield Sheet(file, name, {key: cells.type for key, cells in columns.items()}, columns.__getitem__)
    except UnreadableFile as error:
        raise InputError(f"{shown} cannot be read: {error}.") from error
    except (OSError, pa.ArrowInvalid) as error:
        if isinstance(error, OSError) and is_storage_error(error):
            raise InputError(f"{shown} cannot be read: {unreadable_or_outage(error, file.uri).reason}.") from error
        raise InputError(
            f"{shown} is not a whole Parquet file ({str(error).splitlines()[0]}). "
            "Copy or download it again; in a Git repository, run `git lfs pull`."
        ) from error


def _parquet_sheet(file: Location, name: str, parquet: pq.ParquetFile) -> Sheet:
    stored = {column.name: column.type for column in parquet.schema_arrow.empty_table().flatten().schema}
    stored = {column: kind.value_type if pa.types.is_dictionary(kind) else kind for column, kind in stored.items()}
    # Hugging Face's struct has bytes even where the images were not embedded.
    stored = {column: kind for column, kind in stored.items() if not (kind in BINARY and _is_null(parquet, column))}
    pairs = [unquote(folder).split("=", 1) for folder in name.split("/")[:-1] if "=" in folder]
    partitions = {key: None if value in _NULL_PARTITIONS else value for key, value in pairs if key not in stored}

    @functools.cache
    def read(column: str) -> pa.Array:
        if column in partitions:
            return pa.repeat(pa.scalar(partitions[column], pa.string()), parquet.metadata.num_rows)
        return parquet.read([column], use_threads=False).flatten().column(0).cast(stored[column]).combine_chunks()

    sizes = [parquet.metadata.row_group(number).num_rows for number in range(parquet.num_row_groups)]
    types = stored | dict.fromkeys(partitions, pa.string())
    return Sheet(file, name, types, read, sizes, _class_names(parquet.schema_arrow))


def _is_null(parquet: pq.ParquetFile, column: str) -> bool:
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    nulls = [chunk.statistics.null_count for chunk in chunks if chunk.path_in_schema == column and chunk.statistics]
    return bool(sum(filter(None, nulls)) == parquet.metadata.num_rows > 0)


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
