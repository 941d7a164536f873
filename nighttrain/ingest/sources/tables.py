"""Reads the tables of a data set, and chooses among them."""

import itertools
from dataclasses import replace

import pyarrow as pa

from nighttrain.errors import InputError
from nighttrain.ingest.sources.entries import read_entries
from nighttrain.ingest.sources.holdout import contents
from nighttrain.ingest.sources.index import Part, by_split, without_minus_one
from nighttrain.ingest.sources.listing import Listing
from nighttrain.ingest.sources.names import PARQUET_SUFFIXES, SPLITS, column_key, displayed, some, split_in_name
from nighttrain.ingest.sources.sense import STATE_SPLITS, is_many
from nighttrain.ingest.sources.settings import SplitSettings
from nighttrain.ingest.sources.shards import current_files
from nighttrain.ingest.sources.source import Source
from nighttrain.ingest.sources.table_paths import ImageFinder
from nighttrain.ingest.sources.threads import map_ahead
from nighttrain.storage import Location

_THREADS = 8
_MAX_TEXT_TABLES = 200  # among images, more than this are annotations of single images


def read_tables(
    listing: Listing, finder: ImageFinder, settings: SplitSettings, split: str | None
) -> tuple[list[Part], dict[str, InputError]]:
    """The tables that hold or name images; and, by name, what is wrong with each of the others."""

    def attempt(name: str) -> Part | InputError:
        try:
            return read_entries(listing.root, name, finder, settings, split)
        except InputError as error:
            return error

    names = [] if settings.layout == "folders" else _candidates(listing, settings)
    results = dict(zip(names, map_ahead(attempt, names, _THREADS), strict=True))
    tables = without_minus_one([result for result in results.values() if isinstance(result, Part)])
    return tables, {name: result for name, result in results.items() if isinstance(result, InputError)}


def _candidates(listing: Listing, settings: SplitSettings) -> list[str]:
    if listing.is_chosen and not listing.images:
        return current_files(listing, listing.with_suffix(listing.others))
    # Athena and Hive give their Parquet files no extension.
    parquet = listing.with_suffix(PARQUET_SUFFIXES) or ([] if listing.images else listing.with_suffix({""}))
    names = current_files(listing, parquet)
    if settings.layout == "parquet":
        return sorted(names)
    for suffixes in ({"csv", "tsv", "jsonl"}, {"txt", "lst", "list"}):
        text = listing.with_suffix(suffixes - {settings.label_suffix})
        if len(text) <= _MAX_TEXT_TABLES or settings.layout == "table" or not listing.images:
            names += [name for name in text if "submission" not in name.lower()]
    return sorted(names)


def choose_tables(tables: list[Part], root: Location) -> list[Part]:
    """Files with images in them come before lists of paths, and train.csv before labels.csv."""
    tables = [table for table in tables if table.image_column] or tables
    labelled = [table for table in tables if table.label_column]
    if len(labelled) == 1 and not labelled[0].image_column and (divided := _divided(labelled[0], tables)):
        return divided
    trains = [table for table in labelled or tables if split_in_name(table.name) == "train"]
    if trains and not any(table.splits > {"train"} for table in labelled if not split_in_name(table.name)):
        tables = [table for table in tables if split_in_name(table.name)]
    elif labelled:
        tables = [table for table in tables if table.label_column or table.image_column or "train" not in table.splits]
    for split in SPLITS:
        _refuse_rivals([table for table in tables if split in table.splits], split, root)
    first = next((table for table in tables if table.label_column and "train" in table.splits), None)
    return [_labelled_alike(table, first) for table in tables] if first else tables


def _divided(whole: Part, tables: list[Part]) -> list[Part]:
    """The one table with labels, if lists such as val.txt, or a table of splits, divide its images."""
    lists = [table.labelled_by(whole) for table in tables if table.is_split]
    if whole.is_split or not any(table.labels for table in lists):
        return []
    rows = pa.concat_tables(part.rows for part in [*lists, whole.beyond(lists, "path").beyond(lists, "split")])
    return [replace(whole, rows=rows), *(replace(table, rows=rows[:0], doubt=None) for table in lists)]


def _labelled_alike(table: Part, train: Part) -> Part:
    if not table.label_column or column_key(table.label_column) == column_key(train.label_column or ""):
        return table
    if table.splits != {"test"}:
        raise InputError(f"{train} and {table} would take their labels from different columns. {STATE_SPLITS}")
    return replace(table.with_column("label", [None] * len(table.rows)), label_column=None, guessed=False)


def _refuse_rivals(tables: list[Part], split: str, root: Location) -> None:
    """Tables of one split are its shards, unless they hold many of the same images: then they are rival versions."""
    if len(tables) < 2:
        return
    rows = [by_split(table.rows)[split] for table in tables]
    source, together = Source(root.uri, root.endpoint, tables[0].image_column), pa.concat_tables(rows)
    images = iter(contents(source, together) if source.is_sequential else together["path"].to_pylist())
    owners: dict[object, str] = {}
    for table, own in zip(tables, rows, strict=True):
        firsts = [owners.setdefault(image, table.name) for image in itertools.islice(images, len(own))]
        rivals = [first for first in firsts if first != table.name]
        if is_many(len(rivals), len(firsts)):
            raise InputError(
                f"data.path: in {root}, {some([rivals[0], table.name])} hold the same images. "
                f"Keep one version, or choose it by name or pattern, as in data.{split}={displayed(table.name)}."
            )
