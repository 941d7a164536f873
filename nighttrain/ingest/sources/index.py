"""What a layout found, and the index that is built from it under one label map."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.compute as pc

from nighttrain.ingest.sources.names import SPLITS, split_in_name

if TYPE_CHECKING:
    from nighttrain.ingest.sources.tar_shards import Shard

SCHEMA = pa.schema([("path", pa.string()), ("label", pa.int32()), ("row_group", pa.int32()), ("offset", pa.int32())])
"""An image in a tar shard also has its `member`, `start` and `size`. A compressed shard is one row group."""
UNLABELLED = -1
"""The label of every row of a test split that came without labels. No other split has it."""
FOLDERS = "the folders"

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class Part:
    """What one table, or a tree of folders, says."""

    name: str
    rows: pa.Table
    """The columns of SCHEMA, and `split`. A label is still a name, or null."""
    label_column: str | None = None
    guessed: bool = False
    """Whether the label column was taken only for being the one left."""
    doubt: str | None = None
    """Why a table with columns to spare has no label column, or why the folders may not be classes."""
    image_column: str | None = None
    """None if the images are files."""
    declared: Sequence[str] = ()
    """Class names that the file itself lists, in its order."""
    notes: list[str] = field(default_factory=list)
    pending: Sequence["Shard"] = ()
    """Shards that have yet to be indexed. At most a sample of their rows is here."""

    def __str__(self) -> str:
        return f"{self.name} (column {self.label_column})" if self.label_column else self.name

    @property
    def splits(self) -> set[str]:
        return distinct(self.rows["split"]) | {shard.split for shard in self.pending}

    @property
    def labels(self) -> set[str]:
        return distinct(self.rows["label"])

    @property
    def paths(self) -> list[str]:
        return list(self.rows["path"].to_pylist())

    @property
    def is_split(self) -> bool:
        """Whether its name or its rows say anything of splits."""
        return self.splits != {"train"} or split_in_name(self.name) is not None

    def labelled_by(self, other: "Part") -> Self:
        """With the labels that `other` gives these images."""
        labels = other.rows["label"].take(pc.index_in(self.rows["path"], other.rows["path"]))
        return replace(self.with_column("label", labels), label_column=None, guessed=False, notes=[])

    def beyond(self, others: Sequence["Part"], column: str) -> Self:
        """Only the rows whose path, or whose split, none of the others has."""
        taken = pa.concat_tables(other.rows for other in others)[column]
        return replace(self, rows=self.rows.filter(pc.invert(pc.is_in(self.rows[column], taken))))

    def with_column(self, name: str, values: Sequence[str | None]) -> Self:
        position = self.rows.column_names.index(name)
        return replace(self, rows=self.rows.set_column(position, name, [pa.array(values, pa.string())]))


def rows_of_files(paths: Sequence[str | None], labels: Sequence[str | None], splits: Sequence[str | None]) -> pa.Table:
    absent = pa.repeat(pa.scalar(-1, pa.int32()), len(paths))
    path, label, split = (pa.array(column, pa.string()) for column in (paths, labels, splits))
    return pa.table({"path": path, "label": label, "row_group": absent, "offset": absent, "split": split})


def distinct(column: pa.Array) -> set[str]:
    return set(pc.unique(column).drop_null().to_pylist())


def by_split(rows: pa.Table) -> dict[str, pa.Table]:
    present = distinct(rows["split"])
    return {split: rows.filter(pc.equal(rows["split"], split)) for split in SPLITS if split in present}


def without_minus_one(parts: list[Part]) -> list[Part]:
    """-1 means that there is no label, except where the two classes are -1 and 1."""
    if {label for part in parts for label in part.labels} == {"-1", "1"}:
        return parts
    known = [pc.if_else(pc.equal(part.rows["label"], "-1"), None, part.rows["label"]) for part in parts]
    return [part.with_column("label", labels) for part, labels in zip(parts, known, strict=True)]


def build_index(named: dict[str, pa.Table], declared: Sequence[str]) -> tuple[list[str], dict[str, pa.Table]]:
    """The classes and each split's table. Classes that the data `declared` keep their order; others are sorted."""
    present = {label for rows in named.values() for label in distinct(rows["label"])}
    others = sorted(present - set(declared))
    if all(_NUMBER.fullmatch(name) for name in others):
        others.sort(key=Decimal)
    classes, splits = [*dict.fromkeys(declared), *others], {}
    for split, rows in named.items():
        numbers = pc.index_in(rows["label"], pa.array(classes, pa.string())).fill_null(UNLABELLED)
        splits[split] = rows.drop_columns("split").set_column(1, "label", numbers).combine_chunks()
    return classes, splits
