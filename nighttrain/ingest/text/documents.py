"""Reads the documents of one file, as a stream."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from nighttrain.errors import InfrastructureError, InputError
from nighttrain.ingest.sources.names import PARQUET_SUFFIXES, column_key, some, suffix
from nighttrain.storage import Location, is_outage

PLAIN_SUFFIXES = frozenset({"txt", "text", "md", "raw"})
JSON_SUFFIXES = frozenset({"jsonl", "ndjson", "json"})
CODECS = {"gz": "gzip", "zst": "zstd", "bz2": "bz2"}
USUAL_COLUMNS = ("text", "content", "document", "body")
RECORDS_FOR_COLUMNS = 100
PASSAGE_CHARACTERS = 2000
"""A plain file is one long document. It is cut into passages, so that some of it can be held out."""
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Document(NamedTuple):
    line: int
    text: str = ""
    problem: str = ""
    """Why the line cannot be read."""
    lines: int = 1
    continues: bool = False
    """It is a passage that is not its file's first."""


def format_of(name: str) -> str:
    """The extension, apart from that of a compression."""
    return suffix(name.rpartition(".")[0]) if suffix(name) in CODECS else suffix(name)


def documents(file: Location, column: str | None) -> Iterator[Document]:
    try:
        if format_of(file.name) in PARQUET_SUFFIXES:
            yield from _rows(file, column)
            return
        with file.retrying_filesystem.open_input_stream(file.path, CODECS.get(suffix(file.name))) as raw:
            stream = io.BufferedReader(raw, 1 << 20)
            text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), "surrogateescape")
            lines = enumerate(text, 1)
            yield from _records(lines, file, column) if format_of(file.name) in JSON_SUFFIXES else _passages(lines)
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise (InfrastructureError if is_outage(error) else InputError)(f"{file} cannot be read: {error}") from error


def _passages(lines: Iterable[tuple[int, str]]) -> Iterator[Document]:
    held: list[str] = []
    first = size = 0
    continues = False
    for number, line in lines:
        if _NOT_TEXT.search(line):
            yield Document(number, problem="not UTF-8 text")
            continue
        first, size = first or number, size + len(line)
        held.append(line if line.endswith("\n") else f"{line}\n")
        if size >= PASSAGE_CHARACTERS * (1 if line.isspace() else 2):  # a paragraph's end is the better place
            yield Document(first, "".join(held), lines=len(held), continues=continues)
            held, first, size, continues = [], 0, 0, True
    if "".join(held).strip():
        yield Document(first, "".join(held), lines=len(held), continues=continues)


def _records(lines: Iterable[tuple[int, str]], file: Location, column: str | None) -> Iterator[Document]:
    records = ((number, _parse(line)) for number, line in lines if not line.isspace())
    first = list(islice(records, RECORDS_FOR_COLUMNS))
    cells = [cell for _, record in first if isinstance(record, dict) for cell in record.items()]
    if cells and not column:
        column = _text_column(dict(cells), list({name for name, value in cells if isinstance(value, str)}), file)
    for number, record in chain(first, records):
        if isinstance(record, dict):
            column = column or USUAL_COLUMNS[0]
            yield from _document(number, record.get(column), column)
        else:
            yield Document(number, problem=record)


def _parse(line: str) -> dict[str, object] | str:
    """The record, or what is wrong with the line."""
    try:
        record = json.loads(line.removeprefix("\ufeff"))  # files that were joined keep their byte order marks
    except (ValueError, RecursionError) as error:
        record, reason = None, getattr(error, "msg", "it is too long or too deep")
        if not line.startswith("["):
            return f"not JSON: {reason}"
    return record if isinstance(record, dict) else "not a JSON object, as each line has to be"


def _rows(file: Location, stated: str | None) -> Iterator[Document]:
    with file.retrying_filesystem.open_input_file(file.path) as source:
        table = pq.ParquetFile(source)
        schema = table.schema_arrow
        column = stated or _text_column(schema.names, [one.name for one in schema if "string" in str(one.type)], file)
        if column not in schema.names:
            raise InputError(f"data.text_column is {column}, but {file} has only {some(schema.names, 10)}.")
        values = (value for batch in table.iter_batches(1024, columns=[column]) for value in batch[0].to_pylist())
        for number, value in enumerate(values, 1):
            yield from _document(number, value, column)


def _document(number: int, value: object, column: str) -> Iterator[Document]:
    if not isinstance(value, str):
        yield Document(number, problem=f"no text in the column {column}")
    elif _NOT_TEXT.search(value.replace("\0", "")):
        yield Document(number, problem="not UTF-8 text")
    elif value:
        yield Document(number, value)


def _text_column(columns: Iterable[str], with_text: list[str], file: Location) -> str:
    by_key = {column_key(name): name for name in columns}
    if usual := next((by_key[key] for key in USUAL_COLUMNS if key in by_key), None):
        return usual
    if len(with_text) != 1:
        names = some(by_key.values(), 10) or "none"
        raise InputError(f"{file} has no column called text. Its columns are {names}. Name one in data.text_column.")
    return with_text[0]
