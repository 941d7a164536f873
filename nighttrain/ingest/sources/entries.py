"""Reads from one table where each image is, its label and its split."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nighttrain.common.text import count
from nighttrain.errors import InputError
from nighttrain.ingest.sources import columns
from nighttrain.ingest.sources.index import Part, by_split, rows_of_files
from nighttrain.ingest.sources.names import class_name, displayed, found_in, some, split_in_name, storable
from nighttrain.ingest.sources.sense import is_many
from nighttrain.ingest.sources.settings import SplitSettings
from nighttrain.ingest.sources.sheets import BINARY, Sheet, open_sheet
from nighttrain.ingest.sources.table_paths import ImageFinder
from nighttrain.storage import Location

# Among names, these could be classes.
_NO_NUMBER = columns.NO_VALUE | {"NA", "N/A", "n/a", "None", "null", "inf", "?", "-"}
_SET_LABEL = "set data.label_column to a column of names or whole numbers."


def read_entries(folder: Location, name: str, finder: ImageFinder, settings: SplitSettings, stated: str | None) -> Part:
    with open_sheet(folder / storable(name), name) as sheet:
        notes: list[str] = []
        image = columns.image_column(sheet, settings.image_column, settings.layout)
        embedded = sheet.types[image] in BINARY
        split = columns.split_column(sheet, settings, [image, settings.label_column])
        try:
            chosen, doubt = columns.label_columns(sheet, settings, [image, split]), None
        except columns.NoColumn as error:
            chosen, doubt = [], str(error)
        label = "+".join(sorted(chosen)) or None
        one_hot = len(chosen) > 1 or settings.label_columns
        guessed = bool(label and not one_hot and not settings.label_column and not columns.is_label_name(sheet, label))

        paths = pa.repeat(sheet.file.uri, sum(sheet.row_groups)) if embedded else sheet.text(image)
        labels = pa.nulls(len(paths), pa.string())
        if label:
            labels = _one_hot(sheet, chosen) if one_hot else _labels(sheet, label, settings)
        named_split = split_in_name(name) or stated
        splits = _splits(sheet, split, settings, notes) if split else pa.repeat(named_split or "train", len(paths))
        rows = rows_of_files(paths, labels, splits)
        if embedded:
            groups = np.repeat(np.arange(len(sheet.row_groups), dtype=np.int32), sheet.row_groups)
            offsets = (np.arange(len(groups)) - np.searchsorted(groups, groups)).astype(np.int32)
            rows = rows.set_column(2, "row_group", [groups]).set_column(3, "offset", [offsets])
        if is_many(blank := paths.null_count, len(paths)):
            raise InputError(f"{blank:,} of {len(paths):,} rows of {sheet} have no {image}. Set data.image_column.")
        if blank:
            notes.append(f"Left out {count(blank, 'row')} of {displayed(name)} for naming no image.")
        rows = rows.filter(pc.and_(paths.is_valid(), splits.is_valid()))
        if not embedded and len(rows):
            rows = pa.concat_tables(finder.resolve(part, sheet, notes) for part in by_split(rows).values())
            if not split and not named_split and all(map(finder.split_of, found := rows["path"].to_pylist())):
                rows = rows.set_column(4, "split", [list(map(finder.split_of, found))])
        declared = [class_name(name) for name in sheet.class_names.get(label or "", [])]
    return Part(name, rows, label, guessed, doubt, image if embedded else None, declared, notes)


def _labels(sheet: Sheet, column: str, settings: SplitSettings) -> pa.Array:
    if pa.types.is_nested(kind := sheet.types[column]):
        raise InputError(f"The column {column} of {sheet} holds {kind}, and an image has only one label: {_SET_LABEL}")
    values = sheet.read(column)
    distinct = pc.unique(values).drop_null()
    names = [_label_name(value, sheet, column) for value in distinct.to_pylist()]
    if settings.label_pattern:
        names = [found_in(name, settings.label_pattern) or "" for name in names]
    numbers = ["" if name in _NO_NUMBER else columns.whole_number(name) for name in names]
    if any(numbers) and all(columns.NUMBER.fullmatch(number) for number in numbers if number):
        names = numbers
        if not settings.label_column and (fractions := [name for name in names if "." in name]):
            raise InputError(f"The column {column} of {sheet} holds {fractions[0]}, which is not a class: {_SET_LABEL}")
    labels = pa.array([None if name in columns.NO_VALUE else name for name in names], pa.string())
    return labels.take(pc.index_in(values, distinct))


def _label_name(value: object, sheet: Sheet, column: str) -> str:
    if isinstance(value, int | float) and (declared := sheet.class_names.get(column)):
        if value >= len(declared):
            raise InputError(
                f"{sheet} has the label {value}, but its metadata names only {len(declared)} classes. Export it again."
            )
        value = declared[int(value)] if value >= 0 else ""
    return class_name(value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value))


def _one_hot(sheet: Sheet, names: list[str]) -> pa.Array:
    marks = columns.marks(sheet, names)
    if (is_wrong := marks.sum(axis=1) > 1).any():
        row = int(is_wrong.argmax())
        cells = some((str(sheet.text(name)[row].as_py() or "nothing") for name in names), 20)
        raise InputError(
            f"data.label_columns: {some(names)} of {sheet} must be one-hot: a 1 in one column of each row, "
            f"and 0 in the others. Its row {row + 1} has {cells}."
        )
    return pa.array(map(class_name, names), pa.string()).take(pa.array(marks.argmax(axis=1), mask=~marks.any(axis=1)))


def _splits(sheet: Sheet, column: str, settings: SplitSettings, notes: list[str]) -> pa.Array:
    values = sheet.text(column).fill_null("")
    distinct = pc.unique(values)
    meanings = {value: columns.split_of(value, column, settings) for value in distinct.to_pylist()}
    splits = pa.array(meanings.values(), pa.string()).take(pc.index_in(values, distinct))
    if left := splits.null_count:
        unknown = some(repr(value) for value, split in meanings.items() if split is None)
        unused = f"{count(left, 'row')} of {sheet} whose {column} is {unknown}"
        if is_many(left, len(values)) and not settings.split_values:
            raise InputError(
                f"No split is known for the {unused}. "
                "Map values to splits with data.split_values, such as {train: [0, 1], val: 2}."
            )
        notes.append(f"Left out {unused}.")
    return splits
