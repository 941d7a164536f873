"""Reads from one table where each image is, its label and its split."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nighttrain.errors import InputError
from nighttrain.ingest.sources import columns
from nighttrain.ingest.sources.index import Rows, class_name
from nighttrain.ingest.sources.names import (
    SPLITS,
    counted,
    printable,
    some,
    split_in_name,
    split_mentioned,
    split_named,
    storable,
)
from nighttrain.ingest.sources.settings import DataSettings
from nighttrain.ingest.sources.sheets import Sheet, is_binary, is_text, open_sheet
from nighttrain.ingest.sources.table_paths import resolve_paths
from nighttrain.storage import Location

_WHOLE_DECIMAL = re.compile(r"-?[0-9]+(\.0)?")


@dataclass(frozen=True)
class Entries:
    name: str
    named_split: str | None
    """The split that the file's name or folder speaks of."""
    image_column: str | None
    """None if the images are files."""
    labelled: bool
    guessed: bool
    """Whether the label column was taken only for being the one left."""
    declared: list[str]
    """Class names that the file itself lists, in its order."""
    rows: list[Rows]
    notes: list[str]


def read_entries(root: Location, name: str, settings: DataSettings) -> Entries:
    with open_sheet(root / storable(name), name) as sheet:
        notes = list(sheet.notes)
        named_split = split_in_name(name)
        image = columns.image_column(
            sheet, settings.image_column, {"parquet": True, "table": False}.get(settings.layout)
        )
        embedded = is_binary(sheet.types[image])
        split = columns.split_column(sheet, settings.split_column, [image, settings.label_column], notes)
        try:
            label = columns.label_column(sheet, settings.label_column, [image, split], notes)
        except columns.NoColumn as error:
            if named_split != "test":
                # A file full of images is no stray table, to be passed over with a note.
                raise (InputError if embedded else columns.NoColumn)(str(error)) from None
            label = None
        guessed = bool(label and not settings.label_column and not columns.is_label_name(sheet, label))

        table = _embedded(sheet) if embedded else pa.table({"path": _as_text(sheet.read(image))})
        table = table.append_column("label", _labels(sheet, label) if label else pa.nulls(len(table), pa.string()))
        if split:
            table = table.append_column("split", _splits(sheet, split, notes))
            table = table.filter(table["split"].is_valid())
        if blank := table["path"].null_count:
            notes.append(f"Left out {counted(blank, 'row')} of {printable(name)} for naming no image.")
            table = table.filter(table["path"].is_valid())
        if not embedded:
            cells = table["path"].to_pylist()
            table = table.set_column(
                0, "path", [pa.array(resolve_paths(cells, sheet, root, named_split, notes), "str")]
            )
            if not split and not named_split and (by_folder := _splits_in_paths(cells)):
                notes.append("Each image's split is taken from the folder that its path starts with.")
                table = table.append_column("split", pa.array(by_folder))
        declared = [class_name(name) for name in sheet.class_names.get(label or "", [])]
    rows = _by_split(table, named_split or "train")
    return Entries(name, named_split, image if embedded else None, label is not None, guessed, declared, rows, notes)


def _splits_in_paths(cells: list[str]) -> list[str | None] | None:
    """Only if every path starts in a split's folder, and not all in the same."""
    splits = []
    for cell in cells:
        if not (split := split_named(cell.replace("\\", "/").removeprefix("./").partition("/")[0])):
            return None
        splits.append(split)
    return list(splits) if len(set(splits)) > 1 else None


def _embedded(sheet: Sheet) -> pa.Table:
    sizes = np.array(sheet.row_groups, np.int64)
    groups = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    offsets = (np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups]).astype(np.int32)
    return pa.table({"path": pa.repeat(sheet.file.uri, len(groups)), "row_group": groups, "offset": offsets})


def _as_text(column: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def _labels(sheet: Sheet, column: str) -> pa.Array:
    kind = sheet.types[column]
    if pa.types.is_nested(kind):
        raise InputError(
            f"The column {column} of {sheet} holds {kind}, and an image can have only one label: "
            "set data.label_column to a column of names or whole numbers."
        )
    values = sheet.read(column)
    distinct = pc.unique(values).drop_null()
    names = [_label_name(value, sheet, column) for value in distinct.to_pylist()]
    if is_text(kind) and all(name is None or _WHOLE_DECIMAL.fullmatch(name) for name in names):
        names = [name and name.removesuffix(".0") for name in names]  # as pandas writes whole numbers with gaps
    if not names:
        return pa.nulls(len(values), pa.string())
    return pa.array(names, pa.string()).take(pc.index_in(values, distinct))


def _label_name(value: object, sheet: Sheet, column: str) -> str | None:
    if isinstance(value, float):
        if np.isnan(value):
            return None
        if not value.is_integer():
            raise InputError(
                f"The column {column} of {sheet} holds {value}, which is not a class: "
                "set data.label_column to a column of names or whole numbers."
            )
        value = int(value)
    if isinstance(value, int) and (declared := sheet.class_names.get(column)):
        if value >= len(declared):
            raise InputError(
                f"The column {column} of {sheet} holds {value}, but the file names only {len(declared)} classes: "
                "export it again with all its class names."
            )
        return class_name(declared[value]) if value >= 0 else None
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    return class_name(text.strip()) or None


def _splits(sheet: Sheet, column: str, notes: list[str]) -> pa.Array:
    values = sheet.read(column).cast(pa.string()).fill_null("")
    distinct = pc.unique(values)
    meanings = {value: split_mentioned(value) for value in distinct.to_pylist()}
    splits = pa.array(meanings.values(), pa.string()).take(pc.index_in(values, distinct))
    if splits.null_count:
        unknown = some(repr(value) for value, split in meanings.items() if split is None)
        notes.append(
            f"Left out {counted(splits.null_count, 'row')} of {printable(sheet.name)} whose {column} is {unknown}, "
            "rather than train, val or test."
        )
    return splits


def _by_split(table: pa.Table, otherwise: str) -> list[Rows]:
    parts = {otherwise: table}
    if "split" in table.column_names:
        parts = {split: table.filter(pc.equal(table["split"], split)) for split in SPLITS}
    places = [name for name in ("row_group", "offset") if name in table.column_names]
    return [
        Rows(split, part["path"], part["label"], *(part[name] for name in places))
        for split, part in parts.items()
        if part.num_rows
    ]
