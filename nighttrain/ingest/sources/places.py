"""Reads one folder, file or pattern, and decides between its class folders and its tables."""

from dataclasses import replace

import pyarrow as pa

from nighttrain.common.text import count
from nighttrain.errors import InputError
from nighttrain.ingest.sources.columns import NoColumn
from nighttrain.ingest.sources.folders import labels_of_files, look_like_batches, read_folders
from nighttrain.ingest.sources.index import FOLDERS, Part, distinct
from nighttrain.ingest.sources.listing import Listing, list_files
from nighttrain.ingest.sources.names import PARQUET_SUFFIXES, displayed, some, split_in_name, suffix
from nighttrain.ingest.sources.sense import STATE_LABELS
from nighttrain.ingest.sources.settings import SplitSettings
from nighttrain.ingest.sources.table_paths import ImageFinder
from nighttrain.ingest.sources.tables import choose_tables, read_tables
from nighttrain.storage import Location

_STATE_FOLDERS = "To go by the folders alone, set data.layout=folders."


def read_place(place: Location, root: Location, settings: SplitSettings, split: str | None = None) -> list[Part]:
    """`root` is where the images that a table names are looked for, and `split` what the place is said to be."""
    listing = list_files(place, may_be_pattern=split is not None)
    tables, failures = read_tables(listing, ImageFinder(root, settings.image_folder), settings, split)
    has_tables = tables or failures
    columns = (settings.image_column, settings.label_column, settings.label_columns, settings.split_column)
    may_be_folders = settings.layout == "folders" or (settings.layout == "auto" and not any(columns))
    lacks_train = tables and not split and not any("train" in table.splits for table in tables)
    folders = read_folders(listing, settings) if listing.images and (may_be_folders or lacks_train) else None
    if folders:
        parts = _beside_folders(folders, choose_tables(tables), root, settings)
    elif has_tables:
        parts = _labelled(choose_tables(tables), root, settings)
    elif listing.images:
        raise InputError(f"data.path: {place} holds no table for data.layout or the columns. {_STATE_FOLDERS}")
    else:
        found = f"holds no images, only {listing.describe_others()}" if listing.others else "is empty."
        raise InputError(f"data.path: {place} {found} Give class folders, Parquet files, or a table of paths.")

    unused = [table.name for table in tables if table.name not in {part.name for part in parts}]
    _refuse_failures(listing, parts, failures)
    is_stated = settings.layout != "auto" or settings.label_pattern or settings.label_suffix
    if folders and not is_stated and not any(part.label_column or part.image_column for part in parts):
        _check_folders(listing, folders, unused)
    notes = [f"Not used: {some(unused)}."] if unused else []
    notes += [f"Not used: {failure}" for failure in list(failures.values())[:3]]
    if has_tables and listing.images:
        notes.append(f"Rows come from {some(parts)}.")
    elif listing.images and listing.others.keys() - {"cls", settings.label_suffix}:
        notes.append(f"Left out what is not a known kind of image: {listing.describe_others()}")
    return [replace(parts[0], notes=parts[0].notes + notes), *parts[1:]]


def _labelled(tables: list[Part], root: Location, settings: SplitSettings) -> list[Part]:
    """Tables that only name their images take the labels from those names."""
    if doubts := [table.doubt for table in tables if table.doubt and table.splits != {"test"}]:
        raise InputError(doubts[0])
    if any(table.label_column for table in tables):
        return tables
    return [table.with_column("label", labels_of_files(table.paths, root, settings)) for table in tables]


def _beside_folders(folders: Part, tables: list[Part], root: Location, settings: SplitSettings) -> list[Part]:
    """Both could label the images. Takes the reading that cannot be wrong, or else says that there is none."""
    if not tables:
        return [folders]
    classes = distinct(folders.rows["label"])
    either = f"data.path: {root} could be read from its folders or from {some(tables)}, and"
    if tables[0].image_column:
        if len(classes) > 1 and 100 * len(folders.rows) > sum(len(table.rows) for table in tables):
            raise InputError(f"{either} they hold different rows. Set data.layout to folders or parquet.")
        return _labelled(tables, root, settings)
    if len(classes) > 1:
        tables = [_agreed(table, folders, either) for table in tables]
    else:
        tables, folders = _labelled(tables, root, settings), folders.with_column("label", [None] * len(folders.rows))

    named = {path for table in tables for path in table.paths}
    splits = {split for table in tables for split in table.splits}
    unnamed = folders.rows.filter(pa.array([path not in named for path in folders.paths]))
    rest = unnamed.filter(pa.array([split not in splits for split in unnamed["split"].to_pylist()], pa.bool_()))
    left = len(unnamed) - len(rest)
    is_minor = left > len(named) or not any(table.label_column or split_in_name(table.name) for table in tables)
    agree = len(classes) > 1 and all(distinct(table.rows["label"]) <= classes for table in tables)
    if splits == {"train"} and is_minor and agree:
        return [folders]  # the tables add nothing
    if splits == {"train"} and left > len(named):
        raise InputError(f"{either} {left:,} images are in no table. Set data.layout to folders or table.")
    if left:
        tables[0].notes.append(f"Left out {count(left, 'image')} that no table names.")
    return [*tables, replace(folders, rows=rest, notes=[])] if len(rest) else tables


def _agreed(table: Part, folders: Part, either: str) -> Part:
    """The table with its own labels, or with those of the class folders if it has none."""
    by_path = dict(zip(folders.paths, folders.rows["label"].to_pylist(), strict=True))
    theirs = [by_path.get(path) for path in table.paths]
    rows = zip(theirs, table.rows["label"].to_pylist(), table.paths, strict=True)
    pairs = {(folder, label): path for folder, label, path in rows if folder and label}
    classes, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
    # A column of no usual name yields to class folders, if it only numbers them or seldom repeats, as a caption.
    is_spare = table.guessed and len(classes) > 1 and not look_like_batches(classes)
    is_numbering = len(pairs) == len(classes) == len(labels)
    if not table.label_column or (is_spare and (is_numbering or 2 * len(labels) > len(theirs))):
        return table.relabelled(theirs)
    # Folders that share no name with a label are batches, or the names that the table gives numbers.
    for (folder, label), path in pairs.items():
        if folder != label and (is_spare or not classes.isdisjoint(labels)):
            raise InputError(
                f"{either} the table says that {displayed(path)} is of class {label}, not {folder}. "
                "Set data.layout to folders or table."
            )
    return table


def _refuse_failures(listing: Listing, parts: list[Part], failures: dict[str, InputError]) -> None:
    """A shard or a split that fails stops the scan, as does the table that loose images need. A legend does not."""
    classes = {label for part in parts for label in distinct(part.rows["label"])}
    labelled = {split for part in parts if distinct(part.rows["label"]) for split in part.splits}
    used = {suffix(part.name) for part in parts if part.name != FOLDERS} - {"txt"}
    for name, failure in sorted(failures.items(), key=lambda item: isinstance(item[1], NoColumn)):
        split, is_damaged = split_in_name(name), not isinstance(failure, NoColumn)
        is_split = split in ("train", "val") and (is_damaged or suffix(name) in used or split not in labelled)
        if is_split or len(classes) < 2 or (is_damaged and suffix(name) in {"", *PARQUET_SUFFIXES}):
            raise InputError(f"{failure} {_STATE_FOLDERS}") if listing.images else failure


def _check_folders(listing: Listing, folders: Part, unused: list[str]) -> None:
    classes, doubt = sorted(distinct(folders.rows["label"])), folders.doubt
    unread = listing.with_suffix({"json", "mat", "xlsx", "xls", "ods"})
    has_sidecars = len(unread + listing.with_suffix({"txt"})) >= listing.image_count
    if (len(classes) < 2 and unread) or look_like_batches(classes, bool(unused) or has_sidecars):
        doubt = f"{some(unused + unread)} may hold the labels" if unused or unread else "they are numbered parts"
    if doubt:
        raise InputError(
            f"data.path: the folders of {listing.root} ({some(classes)}) do not look like classes: {doubt}. "
            f"Give the folder that holds the classes, or a CSV, list or Parquet file. {STATE_LABELS} {_STATE_FOLDERS}"
        )
