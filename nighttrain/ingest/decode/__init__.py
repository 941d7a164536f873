"""Image files to model-sized pixels. Data workers import this, so it imports neither torch nor Ray.

Its names are imported on first use, so that `tensors` also works where Pillow is missing, as in the self-test.
"""

import importlib
from typing import TYPE_CHECKING, Any

from nighttrain.ingest.decode.errors import UnreadableImage

if TYPE_CHECKING:
    from nighttrain.ingest.decode.pillow import open_image
    from nighttrain.ingest.decode.transform import Transform, check_image, decode_image, decoder_name
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{'pillow' if name == 'open_image' else 'transform'}"), name)


__all__ = ["Transform", "UnreadableImage", "check_image", "decode_image", "decoder_name", "open_image"]
