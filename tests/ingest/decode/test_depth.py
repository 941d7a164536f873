"""Fewer than 16 bits in a 16-bit file."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from nighttrain.ingest.decode import memory, open_image
from tests.ingest.decode.images import distance, encode, photo, transformed

PICTURE = np.asarray(photo(64, 64))


def colour_png(samples):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", 64, 64, 16, {3: 2, 4: 6}[samples.shape[2]], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def colour_tiff(samples, deflate):
    pixels = samples.astype("<u2").tobytes()
    pixels = zlib.compress(pixels) if deflate else pixels
    tags = {256: 64, 257: 64, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 8, 277: 3, 278: 64, 279: len(pixels)}
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in tags)
    return b"II*\0" + struct.pack("<I", 8 + len(pixels)) + pixels + directory + bytes(4)


WRITERS = {
    "grey PNG": lambda samples: encode(Image.fromarray(samples[..., 0]), "PNG"),
    "grey TIFF": lambda samples: encode(Image.fromarray(samples[..., 0]), "TIFF"),
    "grey PGM": lambda samples: encode(Image.fromarray(samples[..., 0]), "PPM"),
    "grey TIFF of int32": lambda samples: encode(Image.fromarray(samples[..., 0].astype(np.int32)), "TIFF"),
    "RGB PNG": colour_png,
    "RGBA PNG": lambda samples: colour_png(np.dstack([samples, np.full((64, 64), 65535)])),
    "RGB TIFF": lambda samples: colour_tiff(samples, deflate=False),
    "compressed RGB TIFF": lambda samples: colour_tiff(samples, deflate=True),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("bits", "brightness"), [(8, 1), (10, 1), (12, 1), (14, 1), (16, 1), (12, 0.6), (12, 0.1), (16, 0.6), (16, 0.1)]
)
def test_an_image_is_as_bright_as_it_was_taken(monkeypatch, kind, bits, brightness):
    monkeypatch.setattr(memory, "STRIP_PIXELS", 1000)
    data = WRITERS[kind](np.rint(PICTURE / 255 * brightness * (2**bits - 1)).astype(np.uint16))
    shown = np.rint(brightness * (PICTURE[..., :1] if kind.startswith("grey") else PICTURE))
    assert distance(open_image(data, 10**8), shown) < 1
    assert distance(transformed(data, size=64, augmentation="whole"), shown) < 1
