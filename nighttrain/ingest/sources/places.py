"""Reads one folder, file or pattern, and decides between its class folders and its tables."""

from dataclasses import replace

import pyarrow as pa

from nighttrain.common.text import count
from nighttrain.errors import InputError
from nighttrain.ingest.sources.columns import NoColumn
from nighttrain.ingest.sources.folders import labels_of_files, look_like_batches, read_folders
from nighttrain.ingest.sources.index import FOLDERS, Part, distinct
from nighttrain.ingest.sources.listing import Listing, list_files
from nighttrain.ingest.sources.names import PARQUET_SUFFIXES, SHARD, displayed, some, split_in_name, suffix
from nighttrain.ingest.sources.sense import STATE_LABELS
from nighttrain.ingest.sources.settings import SplitSettings
from nighttrain.ingest.sources.table_paths import ImageFinder
from nighttrain.ingest.sources.tables import choose_tables, read_tables
from nighttrain.ingest.sources.tar_shards import IndexStore, read_shards, shard_names
from nighttrain.storage import Location

_STATE_FOLDERS = "To take the classes from the folders alone, set data.layout=folders."


def read_place(
    place: Location, root: Location, settings: SplitSettings, split: str | None, indexes: IndexStore | None
) -> list[Part]:
    """`root` is where the images that a table names are looked for, and `split` what the place is said to be."""
    listing = list_files(place)
    if _is_webdataset(listing, settings):
        return read_shards(listing, settings, split, indexes)
    tables, failures = read_tables(listing, ImageFinder(root, settings.image_folder), settings, split)
    columns = (settings.image_column, settings.label_column, settings.label_columns, settings.split_column)
    may_be_folders = settings.layout == "folders" or (settings.layout == "auto" and not any(columns))
    lacks_train = tables and not split and not any("train" in table.splits for table in tables)
    folders = read_folders(listing, settings) if listing.images and (may_be_folders or lacks_train) else None
    chosen = choose_tables(tables, root)
    if folders:
        parts = _beside_folders(folders, chosen, root, settings) if chosen else [folders]
    elif tables or failures:
        parts = _labelled(chosen, root, settings)
    elif listing.images:
        raise InputError(
            f"data.path: {place} holds no table, but data.layout or a column setting asks for one. {_STATE_FOLDERS}"
        )
    else:
        found = f"holds no images, only {listing.describe_others()}" if listing.others else "is empty."
        found = "matches no file." if listing.is_chosen and not listing.others else found
        raise InputError(
            f"data.path: {place} {found} Give class folders, Parquet files, tar shards or a table of paths."
        )

    unused = [table.name for table in tables if table.name not in {part.name for part in parts}]
    _refuse_failures(listing, parts, failures)
    is_stated = settings.layout != "auto" or settings.label_pattern or settings.label_suffix
    if folders and not is_stated and not any(part.label_column or part.image_column for part in parts):
        _check_folders(listing, folders, unused)
    notes = [f"Not used: {some(unused)}."] if unused else []
    notes += [f"Not used: {failure}" for failure in list(failures.values())[:3]]
    if (tables or failures) and listing.images:
        notes.append(f"Rows come from {some(parts)}.")
    elif listing.images and listing.others.keys() - {"cls", settings.label_suffix}:
        notes.append(f"Left out files that are not a known kind of image: {listing.describe_others()}")
    return [replace(parts[0], notes=parts[0].notes + notes), *parts[1:]]


def _is_webdataset(listing: Listing, settings: SplitSettings) -> bool:
    """Not where the archive that the data came in still lies beside it. img2dataset leaves a table for each shard."""
    shards = {SHARD.sub("", name) for name in shard_names(listing)}
    if settings.layout == "webdataset" and not shards:
        raise InputError(f"data.path: {listing.root} holds no tar shards, but data.layout asks for them.")
    tables = {name.rpartition(".")[0] for name in listing.with_suffix(PARQUET_SUFFIXES)} - shards
    is_alone = listing.image_count <= len(shards) and (not tables or len(tables) < len(shards) > 1)
    return settings.layout == "webdataset" or (settings.layout == "auto" and bool(shards) and is_alone)


def _labelled(tables: list[Part], root: Location, settings: SplitSettings) -> list[Part]:
    """Tables that only name their images take the labels from those names."""
    if doubts := [table.doubt for table in tables if table.doubt and table.splits != {"test"}]:
        raise InputError(doubts[0])
    if any(table.label_column for table in tables):
        return tables
    return [table.with_column("label", labels_of_files(table.paths, root, settings)) for table in tables]


def _beside_folders(folders: Part, tables: list[Part], root: Location, settings: SplitSettings) -> list[Part]:
    """Both could label the images. Takes the reading that cannot be wrong, or else says that there is none."""
    either = f"data.path: {root} could be read from its folders or from {some(tables)}, and"
    has_classes = len(folders.labels) > 1
    if tables[0].image_column:
        if has_classes and 100 * len(folders.rows) > sum(len(table.rows) for table in tables):
            raise InputError(f"{either} they hold different rows. Set data.layout to folders or parquet.")
        return _labelled(tables, root, settings)
    if not has_classes:
        tables, folders = _labelled(tables, root, settings), folders.with_column("label", [None] * len(folders.rows))
    else:
        tables = _agreed(tables, folders, either)

    named = pa.concat_tables(table.rows for table in tables)
    unnamed = folders.beyond(tables, "path")
    rest = unnamed.beyond(tables, "split")
    left = len(unnamed.rows) - len(rest.rows)
    is_minor = left > len(named) or not any(table.label_column or split_in_name(table.name) for table in tables)
    if is_minor and not named.join(folders.rows, ["path", "label", "split"], join_type="left anti"):
        return [folders]  # the tables add nothing
    if left > len(named) and distinct(named["split"]) == {"train"}:
        raise InputError(f"{either} {left:,} images are in no table. Set data.layout to folders or table.")
    if left:
        tables[0].notes.append(f"Left out {count(left, 'image')} that no table names.")
    return [*tables, replace(rest, notes=[])] if rest.rows else tables


def _agreed(tables: list[Part], folders: Part, either: str) -> list[Part]:
    """The tables with their own labels, or with those of the class folders if they have none."""
    own = pa.concat_tables(table.rows for table in tables)
    theirs = pa.concat_tables(table.labelled_by(folders).rows for table in tables)
    rows = zip(theirs["label"].to_pylist(), own["label"].to_pylist(), own["path"].to_pylist(), strict=True)
    pairs = {(folder, label): path for folder, label, path in rows if label}
    classes, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
    # A column of no usual name yields to class folders, if it only numbers them or seldom repeats, as a caption.
    is_spare = any(table.guessed for table in tables) and None not in classes and not look_like_batches(classes)
    yields = is_spare and (len(pairs) == len(classes) == len(labels) or 2 * len(labels) > len(own))
    # Folders that share no name with a label are batches, or the names that the table gives numbers.
    if not yields and (is_spare or classes & labels):
        for (folder, label), path in pairs.items():
            if folder and folder != label:
                raise InputError(
                    f"{either} the table says that {displayed(path)} is of class {label}, not {folder}. "
                    "Set data.layout to folders or table."
                )
    return [table if table.label_column and not yields else table.labelled_by(folders) for table in tables]


def _refuse_failures(listing: Listing, parts: list[Part], failures: dict[str, InputError]) -> None:
    """A damaged table or a split that fails stops the scan, as does one that loose images need. A legend does not."""
    classes = {label for part in parts for label in part.labels}
    labelled = {split for part in parts if part.labels for split in part.splits}
    used = {suffix(part.name) for part in parts if part.name != FOLDERS} - {"txt"}
    for name, failure in sorted(failures.items(), key=lambda item: isinstance(item[1], NoColumn)):
        split, is_damaged = split_in_name(name), not isinstance(failure, NoColumn)
        is_split = split in ("train", "val") and (is_damaged or suffix(name) in used or split not in labelled)
        if is_split or len(classes) < 2 or (is_damaged and suffix(name) != "txt"):
            raise InputError(f"{failure} {_STATE_FOLDERS}") if listing.images else failure


def _check_folders(listing: Listing, folders: Part, unused: list[str]) -> None:
    classes, doubt = sorted(folders.labels), folders.doubt
    unread = listing.with_suffix({"json", "mat", "xlsx", "xls", "ods"})
    has_sidecars = len(unread + listing.with_suffix({"txt"})) >= listing.image_count
    if (len(classes) < 2 and unread) or look_like_batches(classes, bool(unused) or has_sidecars):
        beside = f"{some(unused + unread)} may hold the labels" if unused or unread else "they look like numbered parts"
        doubt = f"{beside}. {STATE_LABELS}"
    if doubt:
        where = f"data.path: the folders of {listing.root} ({some(classes)})"
        raise InputError(f"{where} do not look like classes: {doubt} {_STATE_FOLDERS}")
