"""The history as one long table: a row for each metric of each run."""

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
        "stage": pa.string(),
        "stage_status": pa.string(),
        "conditions": pa.string(),
    }
)
OF_THE_METRIC = pa.schema(dict.fromkeys(("metric", "labels", "unit", "better"), pa.string()))
SCHEMA = pa.schema([*OF_THE_RUN, *OF_THE_METRIC, ("value", pa.float64())])


def export(digests: Iterable[Digest], sink: BinaryIO, format: Format) -> int:
    """Returns the number of rows."""
    rows = 0
    with (pyarrow.csv.CSVWriter if format == "csv" else pyarrow.parquet.ParquetWriter)(sink, SCHEMA) as writer:
        for table in _tables(iter(digests), for_spreadsheets=format == "csv"):
            writer.write_table(table)
            rows += table.num_rows
    return rows


def export_to_file(digests: Iterable[Digest], file: Path, format: Format) -> int:
    """The file is whole, or as it was."""
    partial = file.parent / f".{uuid.uuid4().hex}.partial"
    try:
        try:
            with partial.open("wb") as sink:
                rows = export(digests, sink, format)
            if not rows and file.exists():
                raise InputError(f"there are no figures to export, so {file} is left as it was")
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror or error}") from None
    return rows


def _tables(digests: Iterator[Digest], for_spreadsheets: bool) -> Iterator[pa.Table]:
    while batch := list(islice(digests, RUNS_PER_BATCH)):
        stages, counts, metrics = [], [], []
        for run in batch:
            table, per_stage = _metric_columns(run.columns, for_spreadsheets)
            metrics.append(table)
            for stage in run.stages:
                its = (run.run_id, run.name, run.started_at, run.emulated, run.git_commit)
                stages.append((*its, stage.name, stage.status, stage.conditions))
                counts.append(per_stage.get(stage.name, 0))
        if any(counts):
            left = _table(stages, OF_THE_RUN, for_spreadsheets).take(np.repeat(np.arange(len(stages)), counts))
            values = np.frombuffer(b"".join(run.values for run in batch))
            yield pa.table([*left.columns, *pa.concat_tables(metrics).combine_chunks().columns, values], schema=SCHEMA)


@lru_cache(maxsize=64)
def _metric_columns(columns: bytes, for_spreadsheets: bool) -> tuple[pa.Table, dict[str, int]]:
    rows, per_stage = [], dict[str, int]()
    for stage, name, labels, unit, better in json.loads(columns):
        rows.append((name, json.dumps(labels, ensure_ascii=False, sort_keys=True), unit, better))
        per_stage[stage] = per_stage.get(stage, 0) + 1
    return _table(rows, OF_THE_METRIC, for_spreadsheets), per_stage


def _table(rows: Iterable[tuple[object, ...]], schema: pa.Schema, for_spreadsheets: bool) -> pa.Table:
    cells = (map(_as_text, row) if for_spreadsheets else row for row in rows)
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in cells], schema)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, even in quotes."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell
