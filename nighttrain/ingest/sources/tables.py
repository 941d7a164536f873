"""Chooses among the tables of a data set, and joins their rows."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from nighttrain.errors import InputError
from nighttrain.ingest.sources.catalog import Catalog
from nighttrain.ingest.sources.entries import Entries, read_entries
from nighttrain.ingest.sources.index import Rows, build_index, class_name
from nighttrain.ingest.sources.names import counted, printable, some
from nighttrain.ingest.sources.settings import DataSettings
from nighttrain.ingest.sources.source import Source
from nighttrain.ingest.sources.threads import map_ahead
from nighttrain.storage import Location

_THREADS = 8


def read_tables(
    root: Location, names: Sequence[str], settings: DataSettings
) -> tuple[list[Entries], dict[str, InputError]]:
    """The tables that hold or name images; and, by name, what is wrong with each of the others."""

    def attempt(name: str) -> Entries | InputError:
        try:
            return read_entries(root, name, settings)
        except InputError as error:
            return error

    results = dict(zip(names, map_ahead(attempt, names, _THREADS), strict=True))
    usable = [result for result in results.values() if isinstance(result, Entries)]
    return usable, {name: result for name, result in results.items() if isinstance(result, InputError)}


def catalog_of_tables(path: str, root: Location, tables: list[Entries], notes: list[str]) -> Catalog:
    tables = _chosen(tables, notes)
    image_columns = {table.image_column: table.name for table in tables}
    if len(image_columns) > 1:
        uses = some(f"{name} in {column}" for column, name in image_columns.items())
        raise InputError(
            f"The Parquet files in {path} keep their images in different columns ({uses}): "
            "point data.path at the files of one data set."
        )
    image_column = tables[0].image_column
    notes += dict.fromkeys(note for table in tables for note in table.notes)

    rows = [part for table in tables for part in table.rows]
    if image_column is None:
        _check_overlaps(path, tables, notes)
    if any(table.labelled for table in tables):
        rows = _without_minus_one(rows)
    else:
        only = class_name(root.name or "images")
        rows = [dataclasses.replace(part, labels=pa.repeat(only, len(part.paths))) for part in rows]
    declared = [name for table in tables for name in table.declared]
    classes, splits = build_index(rows, path, notes, declared)
    source = Source(root.uri, root.endpoint, image_column)
    return Catalog(path, "parquet" if source.embedded else "table", classes, splits, source, notes)


def _chosen(tables: list[Entries], notes: list[str]) -> list[Entries]:
    """Files with images in them come before lists of paths, and train.csv before labels.csv."""
    chosen = [table for table in tables if table.image_column] or tables
    if any(table.named_split == "train" and table.labelled for table in chosen):
        chosen = [table for table in chosen if table.named_split]
    elif any(table.labelled for table in chosen):
        chosen = [table for table in chosen if table.labelled or table.named_split == "test" or table.image_column]
    names = {table.name for table in chosen}
    if unused := [table.name for table in tables if table.name not in names]:
        notes.append(f"Not used: {some(unused)}. To use one such table alone, set data.path to it.")
    train = (table.name.rpartition("/")[0] for table in chosen if table.named_split == "train")
    if len(folders := dict.fromkeys(folder for folder in train if "=" not in folder)) > 1:
        notes.append(f"The train split joins the tables in {some(folders)}. To use one folder, set data.path to it.")
    return chosen


def _check_overlaps(path: str, tables: list[Entries], notes: list[str]) -> None:
    """Tables of one split are its shards, unless they name the same images: then they are rival versions."""
    seen: dict[str, dict[str, str]] = {}
    for table in tables:
        for part in table.rows:
            owners = seen.setdefault(part.split, {})
            before = len(owners)
            for image in part.paths.to_pylist():
                if owners.setdefault(image, table.name) != table.name:
                    raise InputError(
                        f"In {path}, {some([owners[image]])} and {some([table.name])} both name {printable(image)}: "
                        "set data.path to the table that you mean."
                    )
            if repeats := len(part.paths) - (len(owners) - before):
                notes.append(f"{printable(table.name)} repeats an image in {counted(repeats, 'row')}; all are kept.")
    for split in ("val", "test"):
        if shared := seen.get("train", {}).keys() & seen.get(split, {}).keys():
            notes.append(
                f"The train and {split} splits share {counted(len(shared), 'image')}, which flatters accuracy."
            )


def _without_minus_one(rows: list[Rows]) -> list[Rows]:
    """-1 means that there is no label, except where the two classes are -1 and 1."""
    labels = {label for part in rows if part.split == "train" for label in pc.unique(part.labels).to_pylist()}
    if labels - {None} == {"-1", "1"}:
        return rows
    return [
        dataclasses.replace(part, labels=pc.if_else(pc.equal(part.labels, "-1"), None, part.labels)) for part in rows
    ]
