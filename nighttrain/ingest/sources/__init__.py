"""Finds a data set's images and labels, and reads the images' bytes. Nothing here decodes one."""

import importlib
from typing import TYPE_CHECKING

from nighttrain.ingest.sources.settings import DataSettings

if TYPE_CHECKING:
    from nighttrain.ingest.sources.catalog import Catalog
    from nighttrain.ingest.sources.layouts import scan
    from nighttrain.ingest.sources.source import Source
    from nighttrain.ingest.sources.unreadable import Unreadable
else:
    _MODULES = {"Catalog": "catalog", "Source": "source", "Unreadable": "unreadable", "scan": "layouts"}

    def __getattr__(name):
        # Checking settings must not wait for pyarrow.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = ["Catalog", "DataSettings", "Source", "Unreadable", "scan"]
