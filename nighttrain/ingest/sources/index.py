"""Builds the index of a data set from what a layout found, under one label map."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nighttrain.errors import InputError
from nighttrain.ingest.sources.names import SPLITS, composed, counted, printable, some

SCHEMA = pa.schema([("path", pa.string()), ("label", pa.int32()), ("row_group", pa.int32()), ("offset", pa.int32())])
UNLABELLED = -1
"""The label of every row of a test split that came without labels. No other split has it."""

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class Rows:
    """Rows of one split, with their labels still by name."""

    split: str
    paths: pa.Array
    labels: pa.Array
    """Strings; null for a row without a label."""
    row_groups: pa.Array | None = None
    offsets: pa.Array | None = None


def class_name(label: str) -> str:
    return composed(printable(label))


def build_index(
    found: Iterable[Rows], where: str, notes: list[str], declared: Sequence[str] = ()
) -> tuple[list[str], dict[str, pa.Table]]:
    """The classes and each split's table. Classes that the data `declared` keep their order; others are sorted."""
    by_split = defaultdict(list)
    for rows in found:
        if len(rows.paths):
            by_split[rows.split].append(_as_table(rows))
    named = {split: pa.concat_tables(by_split[split]) for split in SPLITS if split in by_split}
    named = _with_a_train_split(_without_unlabelled(named, notes), where, notes)

    present = {split: set(pc.unique(table["label"]).drop_null().to_pylist()) for split, table in named.items()}
    classes = [*dict.fromkeys(declared), *_in_natural_order(set().union(*present.values()) - set(declared))]
    if untrained := [name for name in classes if name not in present["train"]]:
        notes.append(f"These classes have no rows in the train split: {some(untrained)}.")
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.strip().casefold()].append(name)
    if alike := [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
        notes.append(f"These classes differ only in case or spacing, and are kept apart: {some(alike)}.")
    if len(classes) == 1:
        notes.append(f"All rows are of one class, {classes[0]}: enough to measure ingest, but not to learn from.")
    return classes, {split: _numbered(table, classes) for split, table in named.items()}


def _as_table(rows: Rows) -> pa.Table:
    absent = pa.array(np.full(len(rows.paths), -1, np.int32))
    row_groups, offsets = (absent if column is None else column for column in (rows.row_groups, rows.offsets))
    return pa.table([rows.paths, rows.labels, row_groups, offsets], names=SCHEMA.names)


def _without_unlabelled(splits: dict[str, pa.Table], notes: list[str]) -> dict[str, pa.Table]:
    kept = {}
    for split, table in splits.items():
        missing = table["label"].null_count
        if missing == table.num_rows and split == "test":
            notes.append("The test split has no labels, so it is not used for validation.")
        elif missing:
            notes.append(f"Left out {counted(missing, 'row')} of the {split} split for having no label.")
            table = table.filter(table["label"].is_valid())
        if table.num_rows:
            kept[split] = table
    return kept


def _with_a_train_split(splits: dict[str, pa.Table], where: str, notes: list[str]) -> dict[str, pa.Table]:
    if "train" in splits:
        return splits
    labelled = [split for split, table in splits.items() if not table["label"].null_count]
    if not labelled:
        raise InputError(f"{where} has no row with both an image and a label. {' '.join(notes)}".strip())
    notes.append(f"There is no labelled train split, so the {labelled[0]} split is used for training.")
    return {"train" if split == labelled[0] else split: table for split, table in splits.items()}


def _in_natural_order(names: set[str]) -> list[str]:
    if all(_NUMBER.fullmatch(name) for name in names):
        return sorted(names, key=lambda name: (Decimal(name), name))
    return sorted(names)


def _numbered(table: pa.Table, classes: list[str]) -> pa.Table:
    numbers = pc.index_in(table["label"], pa.array(classes, pa.string())).fill_null(UNLABELLED)
    return table.set_column(1, "label", numbers).cast(SCHEMA).combine_chunks()
