"""Catalogues a data set: reads the places that the settings name, and checks the result."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from nighttrain.errors import InputError
from nighttrain.ingest.sources.catalog import Catalog
from nighttrain.ingest.sources.generated import generate, publish
from nighttrain.ingest.sources.index import FOLDERS, Part, build_index, by_split
from nighttrain.ingest.sources.listing import folder_of, joined
from nighttrain.ingest.sources.names import some
from nighttrain.ingest.sources.places import read_place
from nighttrain.ingest.sources.sense import sensible_splits
from nighttrain.ingest.sources.settings import DataSettings, SplitSettings
from nighttrain.ingest.sources.source import Source
from nighttrain.ingest.sources.tar_shards import IN_SHARDS, IndexStore
from nighttrain.storage import Location


def scan(settings: DataSettings, generated_in: Location | None = None, indexes: IndexStore | None = None) -> Catalog:
    """Lists a data set without decoding any image. Raises InputError, with the fix, if it cannot be used.

    The generated set is copied to `generated_in`, for nodes that cannot read this machine's folders.
    Given `indexes`, new tar shards are not all read: the catalog is then a sample, and names them as pending.
    """
    stated = settings.stated_splits()
    if settings.path is None:
        if stated:
            raise InputError("data.train, data.val and data.test are relative to data.path: set that too.")
        folder = generate(settings.generated_rows, settings.seed)
        place = publish(folder, generated_in) if generated_in else Location(uri=str(folder))
        catalog = scan(DataSettings(path=place.uri, endpoint=place.endpoint))
        return replace(catalog, generated=True, notes=["The data is generated. Set data.path to use yours."])
    place = Location(uri=settings.path, endpoint=settings.endpoint)
    root = folder_of(place)
    parts = [part for split, own in stated.items() for part in _read_split(place, root, split, own, indexes)]
    parts = parts or read_place(place, root, settings, None, indexes)
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    image_columns = {part.image_column: part.name for part in parts}
    pending = [shard for part in parts for shard in part.pending]
    try:
        if len(image_columns) > 1:
            uses = some(f"{name} in {column or 'files'}" for column, name in image_columns.items())
            raise InputError(
                f"They store their images in different ways ({uses}). "
                "Choose files of one kind with data.train and data.val."
            )
        named = _sampled_splits(parts, settings) if pending else sensible_splits(parts, settings, notes)
    except InputError as error:
        raise InputError(f"data.path: {place} was read from {some(dict.fromkeys(map(str, parts)))}. {error}") from None
    classes, splits = build_index(named, [name for part in parts for name in part.declared])
    if parts[0].image_column == IN_SHARDS:
        source, splits = _in_shards(root, splits)
        return Catalog(place.uri, "webdataset", classes, splits, source, notes, pending=pending)
    source = Source(root.uri, root.endpoint, parts[0].image_column)
    layout = "folders" if all(part.name == FOLDERS for part in parts) else "table"
    return Catalog(place.uri, "parquet" if source.image_column else layout, classes, splits, source, notes)


def _sampled_splits(parts: list[Part], settings: DataSettings) -> dict[str, pa.Table]:
    """Whether the classes make sense cannot be told from a sample, since shards may be sorted."""
    splits = by_split(pa.concat_tables(part.rows for part in parts))
    return {"train": splits.popitem()[1]} if len(splits) == 1 and not settings.stated_splits() else splits


def _in_shards(root: Location, splits: dict[str, pa.Table]) -> tuple[Source, dict[str, pa.Table]]:
    """If any shard is compressed, all are read from front to back, each as one row group."""
    if all(pc.max(rows["row_group"]).as_py() < 0 for rows in splits.values()):
        return Source(root.uri, root.endpoint, shards="plain"), splits
    zero = pa.scalar(0, pa.int32())
    grouped = {split: rows.set_column(2, "row_group", pa.repeat(zero, len(rows))) for split, rows in splits.items()}
    return Source(root.uri, root.endpoint, shards="compressed"), grouped


def _read_split(
    data: Location, root: Location, split: str, settings: SplitSettings, indexes: IndexStore | None
) -> list[Part]:
    """Of a place that holds several splits, the one of this name; of any other, everything."""
    try:
        parts = read_place(joined(root, settings.path) if settings.path else data, root, settings, split, indexes)
    except InputError as error:
        raise InputError(f"data.{split}: {str(error).removeprefix('data.path: ')}") from None
    found = {name for part in parts for name in part.splits}
    if len(found) == 1:
        return [part.with_column("split", [split] * len(part.rows)) for part in parts]
    if split not in found:
        raise InputError(f"data.{split}: {settings.path} has no {split} rows. Give the path of that split alone.")
    return [replace(part, rows=part.rows.filter(pc.field("split") == split)) for part in parts if split in part.splits]
