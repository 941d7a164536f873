"""Data sources, decoding, loaders and the ingest benchmark."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nighttrain.ingest.decode import decode_image

__all__ = ["decode_image"]


def __getattr__(name: str) -> object:
    # Reading this package's settings must not cost an import of numpy and Pillow.
    if name == "decode_image":
        from nighttrain.ingest.decode import decode_image

        return decode_image
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
