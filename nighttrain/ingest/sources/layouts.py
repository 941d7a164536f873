"""Catalogues a data set: reads the places that the settings name, and checks the result."""

from dataclasses import replace

from nighttrain.errors import InputError
from nighttrain.ingest.sources.catalog import Catalog
from nighttrain.ingest.sources.generated import generate, publish
from nighttrain.ingest.sources.index import FOLDERS, Part, build_index, by_split
from nighttrain.ingest.sources.listing import is_file, joined, parent
from nighttrain.ingest.sources.names import some
from nighttrain.ingest.sources.places import read_place
from nighttrain.ingest.sources.sense import sensible_splits
from nighttrain.ingest.sources.settings import DataSettings, SplitSettings
from nighttrain.ingest.sources.source import Source
from nighttrain.storage import Location


def scan(settings: DataSettings, generated_in: Location | None = None) -> Catalog:
    """Lists a data set without decoding any image. Raises InputError, with the fix, if it cannot be used.

    The generated set is copied to `generated_in`, for nodes that cannot read this machine's folders.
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
    root = parent(place) if is_file(place) else place
    parts = [part for split, own in stated.items() for part in _read_split(place, root, split, own)]
    parts = parts or read_place(place, root, settings)
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    image_columns = {part.image_column: part.name for part in parts}
    try:
        if len(image_columns) > 1:
            uses = some(f"{name} in {column or 'files'}" for column, name in image_columns.items())
            raise InputError(
                f"They store their images in different ways ({uses}). "
                "Choose files of one kind with data.train and data.val."
            )
        named = sensible_splits(parts, settings, notes)
    except InputError as error:
        raise InputError(f"data.path: {place} was read from {some(dict.fromkeys(map(str, parts)))}. {error}") from None
    classes, splits = build_index(named, [name for part in parts for name in part.declared])
    source = Source(root.uri, root.endpoint, parts[0].image_column)
    layout = "folders" if all(part.name == FOLDERS for part in parts) else "table"
    return Catalog(place.uri, "parquet" if source.embedded else layout, classes, splits, source, notes)


def _read_split(data: Location, root: Location, split: str, settings: SplitSettings) -> list[Part]:
    """Of a place that holds several splits, the one of this name; of any other, everything."""
    try:
        parts = read_place(joined(root, settings.path) if settings.path else data, root, settings, split)
    except InputError as error:
        raise InputError(f"data.{split}: {str(error).removeprefix('data.path: ')}") from None
    found = {name for part in parts for name in part.splits}
    if len(found) == 1:
        return [part.with_column("split", [split] * len(part.rows)) for part in parts]
    if split not in found:
        raise InputError(f"data.{split}: {settings.path} has no {split} rows. Give the path of that split alone.")
    return [replace(part, rows=by_split(part.rows)[split]) for part in parts if split in part.splits]
