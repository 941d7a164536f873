"""Inputs for the decoding tests."""

import io
import struct
from functools import cache

import numpy as np
from PIL import Image, ImageCms, ImageDraw

from nighttrain.ingest.decode import Transform


@cache
def photo(width=400, height=300):
    """Detail at every scale, grain and a few hard edges, with no symmetry."""
    random = np.random.default_rng(0)

    def layer(cell, channels):
        noise = random.normal(size=(channels, height // cell + 2, width // cell + 2)).astype(np.float32)
        return np.dstack([Image.fromarray(plane).resize((width, height), Image.Resampling.BICUBIC) for plane in noise])

    pixels = 128 + 40 * layer(60, 3) + 12 * layer(12, 3) + 12 * layer(4, 1) + 6 * layer(1, 1)
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    draw.ellipse((width * 0.2, height * 0.1, width * 0.5, height * 0.4), fill=(220, 40, 30))
    draw.line((0, height, width * 0.7, 0), fill="white", width=2)
    return image


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **{"quality": 90} | options if kind == "JPEG" else options)
    return file.getvalue()


def transformed(data, seed=0, **settings):
    transform = Transform(**settings)
    out = np.empty((transform.size, transform.size, 3), np.uint8)
    transform.into(out, data, seed)
    return out


def distance(ours, theirs):
    """Mean absolute difference, in 8-bit levels."""
    return np.abs(np.asarray(ours, int) - np.asarray(theirs, int)).mean()


def exif_orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def profile_with_red_and_blue_swapped():
    return srgb_profile().replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")


def linear_grey_profile():
    curve = b"curv" + bytes(4) + struct.pack(">IHH", 1, 256, 0)
    body = struct.pack(">I4sII", 1, b"kTRC", 144, len(curve)) + curve
    header = srgb_profile()[:128].replace(b"RGB ", b"GRAY")
    return struct.pack(">I", 128 + len(body)) + header[4:] + body
