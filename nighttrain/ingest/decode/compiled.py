"""The fast path: C that decodes only the crop of a common JPEG, and resizes it on the way out."""

import ctypes
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nighttrain.common.native import NativeUnavailable, load_library
from nighttrain.ingest.decode import colour, crops, jpeg_header
from nighttrain.ingest.decode.errors import refuse_oversized

SOURCE = Path(__file__).parent / "c" / "jpeg_crop.c"
FLAGS = ("-ffinite-math-only", "-fno-signed-zeros", "-Wno-psabi", "-lm")


class _Component(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("blocks_across", "blocks_down")),
        *((name, ctypes.c_char_p) for name in ("quantisation", "dc_codes", "ac_codes")),
    )


class _Request(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        *((name, ctypes.c_size_t) for name in ("file_size", "scan_start")),
        *((name, ctypes.c_int) for name in ("width", "height", "restart_interval", "component_count")),
        ("components", _Component * 3),
        *((name, ctypes.c_double) for name in ("left", "top", "right", "bottom")),
        *((name, ctypes.c_int) for name in ("mirror", "size")),
        ("out", ctypes.c_void_p),
    )


@cache
def library() -> ctypes.CDLL | NativeUnavailable:
    """The decoder, or why this machine has none."""
    # The build cache looks at one file and the flags, so the included files go into a flag.
    sources = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCE.parent.glob("*.c"))))
    try:
        loaded = load_library(SOURCE, [f"-DSOURCES_{sources.hexdigest()}", *FLAGS])
    except NativeUnavailable as reason:
        return reason
    loaded.decode_crop.argtypes = [ctypes.POINTER(_Request)]
    loaded.decode_crop.restype = loaded.uses_avx2.restype = ctypes.c_bool
    return loaded


def prepare(
    out: NDArray[np.uint8], data: bytes, choose: crops.ChooseCrop, max_pixels: int
) -> Callable[[], bool] | None:
    """Reads the header, and returns None if it is not for our decoder.

    The function returned fills `out`, which is square and C-contiguous, or returns False to leave the file to Pillow.
    """
    header = jpeg_header.read_header(data)
    frame = header and jpeg_header.sequential_frame(header)
    if header is None or not frame or isinstance(decoder := library(), NativeUnavailable):
        return None
    width, height, restart_interval, components = frame
    refuse_oversized(width, height, max_pixels)
    crop = crops.as_stored(choose, width, height, jpeg_header.orientation(header))
    if not (0 <= crop.left < crop.right <= width and 0 <= crop.top < crop.bottom <= height):
        raise ValueError(f"{crop} is not inside {width} × {height} pixels")

    scan = (data, len(data), header.scan_start, width, height, restart_interval, len(components), tuple(components))
    request = _Request(*scan, crop.left, crop.top, crop.right, crop.bottom, crop.flip_x, len(out), out.ctypes.data)
    to_srgb = colour.conversion(jpeg_header.colour_profile(header), "RGB" if len(components) == 3 else "L")

    def decode() -> bool:
        if not decoder.decode_crop(request):
            return False
        if crop.flip_y or crop.transpose:
            out[:] = crops.upright(out, crop)
        if to_srgb:
            out[:] = colour.convert_pixels(out, to_srgb)
        return True

    return decode
