"""The history as one long table: a row for each metric of each run."""

import contextlib
import json
import uuid
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from nighttrain.errors import InputError
from nighttrain.results.digest import Digest

Format = Literal["csv", "parquet"]

RUNS_PER_BATCH = 512
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
OF_THE_RUN = pa.schema(
    {
        "run_id": pa.string(),
        "deployment": pa.string(),
        "started_at": pa.timestamp("us", "UTC"),
        "emulated": pa.bool_(),
        "git_commit": pa.string(),
    }
)
OF_THE_METRIC = pa.schema(
    dict.fromkeys(("stage", "stage_status", "conditions", "metric", "labels", "unit", "better"), pa.string())
)
SCHEMA = pa.schema([*OF_THE_RUN, *OF_THE_METRIC, ("value", pa.float64())])


def export(digests: Iterable[Digest], sink: BinaryIO, format: Format) -> int:
    """Returns the number of rows."""
    rows = 0
    open_writer = pyarrow.csv.CSVWriter if format == "csv" else pyarrow.parquet.ParquetWriter
    with open_writer(sink, SCHEMA) as writer:
        for table in _tables(iter(digests), for_spreadsheets=format == "csv"):
            writer.write_table(table)
            rows += table.num_rows
    return rows


def export_to_file(digests: Iterable[Digest], file: Path, format: Format) -> int:
    """The file is whole, or as it was."""
    partial = file.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("wb") as sink:
            rows = export(digests, sink, format)
        if not rows and file.exists():
            raise InputError(f"there are no figures to export, so {file} is left as it was")
        partial.replace(file)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    return rows


def _tables(digests: Iterator[Digest], for_spreadsheets: bool) -> Iterator[pa.Table]:
    while batch := list(islice(digests, RUNS_PER_BATCH)):
        runs = [(run.run_id, run.name, run.started_at, run.emulated, run.git_commit) for run in batch]
        metrics = [_metric_columns(run.columns, for_spreadsheets) for run in batch]
        left = _table(runs, OF_THE_RUN, for_spreadsheets).take(np.repeat(range(len(runs)), [*map(len, metrics)]))
        values = np.frombuffer(b"".join(run.values for run in batch))
        yield pa.table([*left.columns, *pa.concat_tables(metrics).combine_chunks().columns, values], schema=SCHEMA)


@lru_cache(maxsize=64)
def _metric_columns(columns: bytes, for_spreadsheets: bool) -> pa.Table:
    rows = [
        (*names, json.dumps(labels, ensure_ascii=False, sort_keys=True), unit, better)
        for *names, labels, unit, better in json.loads(columns)
    ]
    return _table(rows, OF_THE_METRIC, for_spreadsheets)


def _table(rows: Iterable[tuple[object, ...]], schema: pa.Schema, for_spreadsheets: bool) -> pa.Table:
    cells = (map(_as_text, row) if for_spreadsheets else row for row in rows)
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in cells], schema)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, even in quotes."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell
