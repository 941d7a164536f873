"""Image files to model-sized pixels. Data workers import this, so it imports neither torch nor Ray."""

from nighttrain.ingest.decode.errors import UnreadableImage
from nighttrain.ingest.decode.pillow import open_image
from nighttrain.ingest.decode.transform import Transform, check_image, decode_image, decoder_name

__all__ = ["Transform", "UnreadableImage", "check_image", "decode_image", "decoder_name", "open_image"]
