"""Finds a data set's images and labels, and reads the images' bytes. Nothing here decodes one."""

from nighttrain.ingest.sources.catalog import Catalog
from nighttrain.ingest.sources.layouts import scan
from nighttrain.ingest.sources.settings import DataSettings
from nighttrain.ingest.sources.source import Source
from nighttrain.ingest.sources.unreadable import Unreadable

__all__ = ["Catalog", "DataSettings", "Source", "Unreadable", "scan"]
