"""Recognises how a data set is laid out, and catalogues it."""

import dataclasses

import pyarrow.compute as pc

from nighttrain.errors import InputError
from nighttrain.ingest.sources.catalog import Catalog
from nighttrain.ingest.sources.columns import NoColumn
from nighttrain.ingest.sources.folders import rows_in_folders
from nighttrain.ingest.sources.generated import generate, publish
from nighttrain.ingest.sources.index import UNLABELLED, build_index
from nighttrain.ingest.sources.listing import Listing, is_file, list_files
from nighttrain.ingest.sources.names import PARQUET_SUFFIXES, counted, is_image, printable, some, split_in_name, suffix
from nighttrain.ingest.sources.settings import DataSettings
from nighttrain.ingest.sources.source import Source
from nighttrain.ingest.sources.tables import catalog_of_tables, read_tables
from nighttrain.storage import Location

_MAX_TEXT_TABLES = 200  # among images, more than this are annotations of single images
_CONVERSIONS = {
    **dict.fromkeys(["zip", "tar", "gz", "tgz", "bz2", "xz", "zst", "7z", "rar"], "unpack them first"),
    **dict.fromkeys(["xlsx", "xls", "ods", "numbers"], "save the sheet as CSV"),
    **dict.fromkeys(["heic", "heif", "jxl", "dcm", "dng", "cr2", "nef", "svg"], "convert them to JPEG or PNG"),
    **dict.fromkeys(["arrow", "feather", "tfrecord", "h5", "npy", "npz"], "export the data as Parquet"),
}


def scan(settings: DataSettings, generated_in: Location | None = None) -> Catalog:
    """Lists a data set without decoding any image. Raises InputError, with the fix, if it cannot be used.

    The generated set is copied to `generated_in`, for nodes that cannot read this machine's folders.
    """
    if settings.path is None:
        folder = generate(settings.generated_rows, settings.seed)
        place = publish(folder, generated_in) if generated_in else Location(uri=str(folder))
        catalog = scan(DataSettings(path=place.uri, endpoint=place.endpoint))
        return dataclasses.replace(
            catalog, generated=True, notes=["The data is generated. Set data.path to use yours."]
        )
    location = Location(uri=settings.path, endpoint=settings.endpoint)
    return _scan_file(location, settings) if is_file(location) else _scan_folder(list_files(location), settings)


def _scan_file(file: Location, settings: DataSettings) -> Catalog:
    if is_image(file.name) or settings.layout == "folders":
        raise InputError(f"data.path: {file} is one file. Give the folder that holds the class folders.")
    if fix := _CONVERSIONS.get(suffix(file.name)):
        raise InputError(f"data.path: {file} cannot be read. For .{suffix(file.name)} files, {fix}.")
    root = Location(uri=file.uri.rpartition("/")[0] or "/", endpoint=file.endpoint)
    tables, failures = read_tables(root, [file.name], settings)
    if failures:
        raise failures[file.name]
    return catalog_of_tables(file.uri, root, tables, [])


def _scan_folder(listing: Listing, settings: DataSettings) -> Catalog:
    root = listing.root
    names_columns = any((settings.image_column, settings.label_column, settings.split_column))
    wants_table = settings.layout in ("parquet", "table") or (settings.layout == "auto" and names_columns)
    names = _candidate_tables(listing, settings)
    if not names and (wants_table or not listing.images):
        raise _nothing_found(listing, settings, wants_table)
    tables, failures = read_tables(root, names, settings)
    faults = {name: failure for name, failure in failures.items() if not isinstance(failure, NoColumn)}

    folders = None if wants_table or not listing.images else _catalog_of_folders(listing, settings)
    has_classes = folders is not None and len(folders.classes) > 1
    # Beside class folders, a column of no usual name is likelier a caption or a credit than a label.
    labelling = [table for table in tables if table.labelled and not (has_classes and table.guessed)]
    if folders is not None and not labelling and not any(table.image_column for table in tables):
        if faults and not has_classes:  # loose images need their table, so its fault must not pass as a note
            raise next(iter(faults.values()))
        unused = [f"Not used: {some(table.name for table in tables)}, for having no label column."] if tables else []
        return _with_notes(folders, [*unused, *_notes_on_failures(failures)])

    for name, failure in (faults | failures).items():
        # A shard or a split that fails stops the scan; a list of class names beside it does not.
        is_shard = name in faults and suffix(name) in PARQUET_SUFFIXES
        if is_shard or split_in_name(name) in ("train", "val") or not tables:
            raise failure
    catalog = catalog_of_tables(root.uri, root, tables, _notes_on_failures(failures))
    if folders is not None and has_classes:
        return _folders_or_tables(folders, catalog, [table.name for table in tables])
    return catalog


def _candidate_tables(listing: Listing, settings: DataSettings) -> list[str]:
    parquet = [name for name in listing.tables if suffix(name) in PARQUET_SUFFIXES]
    text = [
        name for name in listing.tables if suffix(name) not in PARQUET_SUFFIXES and "submission" not in name.lower()
    ]
    if settings.layout == "folders":
        return []
    if settings.layout == "parquet" or (settings.layout == "auto" and listing.images and len(text) > _MAX_TEXT_TABLES):
        return parquet
    return sorted(parquet + text)


def _catalog_of_folders(listing: Listing, settings: DataSettings) -> Catalog:
    root = listing.root
    notes: list[str] = []
    classes, splits = build_index(rows_in_folders(listing, settings.class_depth, notes), root.uri, notes)
    if others := _other_files(listing):
        notes.append(f"Left out what is not a known kind of image: {others}")
    return Catalog(root.uri, "folders", classes, splits, Source(root.uri, root.endpoint), notes)


def _folders_or_tables(folders: Catalog, tables: Catalog, names: list[str]) -> Catalog:
    """Both could label the images. Takes the reading that cannot be wrong, or else says that there is none."""
    by_folder = _labels_by_path(folders)
    if tables.source.embedded:
        if 100 * len(by_folder) < sum(map(len, tables.splits.values())):
            return _with_notes(tables, [f"Left out {counted(len(by_folder), 'image')} outside the Parquet files."])
        conflict = "they hold different rows"
    else:
        by_table = _labels_by_path(tables)
        shared = [path for path in by_table if path in by_folder]
        differing = [path for path in shared if by_table[path] != by_folder[path]]
        # Folders that share no name with a label are shards or batches, or the names that the table gives numbers.
        unrelated = set(folders.classes).isdisjoint(tables.classes)
        if 2 * len(shared) >= len(by_folder) and (unrelated or not differing):
            note = f"Labels come from {some(names)}. To take them from the folders, set data.layout=folders."
            return _with_notes(tables, [note])
        if shared and not differing:
            return _with_notes(folders, [f"Not used: {some(names)}, which names only some of the images."])
        conflict = f"the table names {len(shared):,} of the {len(by_folder):,} images"
        if differing and not unrelated:
            path = differing[0]
            conflict = f"the table says that {printable(path)} is of class {by_table[path]}, not {by_folder[path]}"
    raise InputError(
        f"{folders.path} could be read from its class folders ({some(folders.classes)}) or from {some(names)}, "
        f"and {conflict}. Set data.layout to folders or {tables.layout}."
    )


def _labels_by_path(catalog: Catalog) -> dict[str, str]:
    labelled = (table.filter(pc.not_equal(table["label"], UNLABELLED)) for table in catalog.splits.values())
    return {
        path: catalog.classes[label]
        for table in labelled
        for path, label in zip(table["path"].to_pylist(), table["label"].to_pylist(), strict=True)
    }


def _with_notes(catalog: Catalog, notes: list[str]) -> Catalog:
    return dataclasses.replace(catalog, notes=[*catalog.notes, *notes])


def _notes_on_failures(failures: dict[str, InputError]) -> list[str]:
    notes = [f"Not used: {failure}" for failure in list(failures.values())[:3]]
    return [*notes, f"Not used either: {some(list(failures)[3:])}."] if len(failures) > 3 else notes


def _other_files(listing: Listing) -> str:
    if not listing.others:
        return ""
    kinds = some(
        counted(count, f".{ending} file") if ending else f"{counted(count, 'file')} without an extension"
        for ending, count in listing.others.most_common()
    )
    fixes = [f" For .{ending} files, {_CONVERSIONS[ending]}." for ending in listing.others if ending in _CONVERSIONS]
    return f"{kinds}.{''.join(fixes[:3])}"


def _nothing_found(listing: Listing, settings: DataSettings, wants_table: bool) -> InputError:
    if wants_table:
        kind = "Parquet files" if settings.layout == "parquet" else "CSV, TSV, JSON Lines or Parquet table"
        return InputError(
            f"data.path: {listing.root} holds no {kind}. For class folders, leave data.layout and the columns unset."
        )
    others = _other_files(listing)
    found = f"holds no images, only {others}" if others else "holds no images." if listing.tables else "is empty."
    return InputError(
        f"data.path: {listing.root} {found} Point it at class folders of images, at Parquet files, "
        "or at a table of paths and labels."
    )
