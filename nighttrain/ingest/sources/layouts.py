"""Recognises how a data set is laid out, and catalogues it."""

import dataclasses
from pathlib import Path

from nighttrain.errors import InputError
from nighttrain.ingest.sources.catalog import Catalog
from nighttrain.ingest.sources.folders import rows_in_folders
from nighttrain.ingest.sources.generated import generate
from nighttrain.ingest.sources.index import build_index
from nighttrain.ingest.sources.listing import list_files
from nighttrain.ingest.sources.settings import DataSettings
from nighttrain.ingest.sources.source import Source
from nighttrain.storage import Location


def scan(settings: DataSettings) -> Catalog:
    """Lists a data set without decoding any image. Raises InputError, with the fix, if it cannot be used."""
    if settings.path is None:
        catalog = scan(DataSettings(path=str(generate(settings.generated_rows, settings.seed))))
        return dataclasses.replace(
            catalog, generated=True, notes=["The data is generated. Set data.path to use yours."]
        )
    if not Path(settings.path).is_dir():
        raise InputError(f"data.path: {settings.path} does not exist.")
    listing = list_files(Location(uri=settings.path, endpoint=settings.endpoint))
    if not listing.images:
        raise InputError(f"data.path: {settings.path} holds no images.")
    notes: list[str] = []
    classes, splits = build_index(rows_in_folders(listing, settings.class_depth, notes), settings.path, notes)
    return Catalog(settings.path, "folders", classes, splits, Source(settings.path, settings.endpoint), notes)
