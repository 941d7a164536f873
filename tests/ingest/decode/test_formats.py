"""Unusual but ordinary files decode to what a viewer shows."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from nighttrain.ingest.decode import check_image, open_image
from tests.ingest.decode.images import (
    distance,
    encode,
    exif_orientation,
    linear_grey_profile,
    photo,
    profile_with_red_and_blue_swapped,
    srgb_profile,
    transformed,
)

PICTURE = photo(96, 64)
GREY = PICTURE.convert("L")
PALETTE = PICTURE.quantize()
OTHER_FRAME = ImageOps.invert(PICTURE)
SWAPPED = Image.merge("RGB", PICTURE.split()[::-1])
GREY_16 = np.asarray(GREY, np.uint16) * 257
LINEAR_GREY = GREY.point(lambda level: 255 * (level / 255) ** 2.2)
SHARP = {"quality": 98, "subsampling": 0}


def as_ycck(image):
    """Pillow writes only CMYK, so fill its channels with YCCK's and change what the Adobe marker says."""
    ycc = [ImageOps.invert(band) for band in ImageOps.invert(image).convert("YCbCr").split()]
    data = bytearray(encode(Image.merge("CMYK", [*ycc, Image.new("L", image.size)]), **SHARP))
    data[data.index(b"Adobe") + 11] = 2
    return bytes(data)


FILES = {
    "YCCK JPEG": (as_ycck(PICTURE), PICTURE),
    "progressive": (encode(PICTURE, progressive=True, **SHARP), PICTURE),
    "JPEG stored as RGB": (encode(PICTURE, keep_rgb=True, **SHARP), PICTURE),
    "CMYK JPEG": (encode(PICTURE.convert("CMYK"), **SHARP), PICTURE),
    "CMYK TIFF": (encode(PICTURE.convert("CMYK"), "TIFF"), PICTURE),
    "grey JPEG": (encode(GREY, **SHARP), GREY),
    "bytes after the end": (encode(PICTURE, **SHARP) + b"\xff\xda a motion photo's video", PICTURE),
    "a second JPEG, cut short": (encode(PICTURE, **SHARP) + encode(OTHER_FRAME)[:900], PICTURE),
    "stray bytes in the header": (encode(PICTURE, **SHARP).replace(b"\xff\xdb", b"\0\0\xff\xff\xdb", 1), PICTURE),
    "MPO": (encode(PICTURE, "MPO", save_all=True, append_images=[OTHER_FRAME], **SHARP), PICTURE),
    "animated GIF": (encode(PALETTE, "GIF", save_all=True, append_images=[OTHER_FRAME]), PALETTE),
    "palette PNG": (encode(PALETTE, "PNG"), PALETTE),
    "1-bit PNG": (encode(GREY.convert("1"), "PNG"), GREY.convert("1")),
    "16-bit PNG": (encode(Image.fromarray(GREY_16), "PNG"), GREY),
    "16-bit big-endian TIFF": (encode(Image.frombytes("I;16B", GREY.size, GREY_16.tobytes()), "TIFF"), GREY),
    "16-bit PGM": (encode(Image.fromarray(GREY_16), "PPM"), GREY),
    "float TIFF": (encode(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF"), GREY),
    "Lab TIFF": (encode(PICTURE.convert("LAB"), "TIFF"), PICTURE),
    "BMP": (encode(PICTURE, "BMP"), PICTURE),
    "WebP": (encode(PICTURE, "WEBP", lossless=True), PICTURE),
    "sRGB profile": (encode(PICTURE, icc_profile=srgb_profile(), **SHARP), PICTURE),
    "damaged profile": (encode(PICTURE, icc_profile=b"nonsense", **SHARP), PICTURE),
    "profile of another mode": (encode(GREY, icc_profile=profile_with_red_and_blue_swapped(), **SHARP), GREY),
    "JPEG far from sRGB": (encode(SWAPPED, icc_profile=profile_with_red_and_blue_swapped(), **SHARP), PICTURE),
    "PNG far from sRGB": (encode(SWAPPED, "PNG", icc_profile=profile_with_red_and_blue_swapped()), PICTURE),
    "linear grey": (encode(LINEAR_GREY, icc_profile=linear_grey_profile(), **SHARP), GREY),
    "damaged EXIF": (encode(PICTURE, exif=b"Exif\0\0MM\0*\xff\xff", **SHARP), PICTURE),
    "orientation 0": (encode(PICTURE, exif=exif_orientation(0), **SHARP), PICTURE),
}


@pytest.mark.parametrize("name", FILES)
def test_decodes_to_what_a_viewer_shows(decoder, name):
    data, shown = FILES[name]
    shown = shown.convert("RGB")
    check_image(data, 10**8)
    assert distance(open_image(data, 10**8), shown) < 2.5
    for seed in range(2):
        assert distance(transformed(data, seed, size=64), transformed(encode(shown, "BMP"), seed, size=64)) < 2.5


def one_pixel(mode, value, kind="PNG", **options):
    image = Image.new(mode, (1, 1), value)
    if mode == "P":
        image.putpalette([0, 0, 0, 0, 0, 200])
    return encode(image, kind, **options)


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (one_pixel("RGBA", (0, 0, 200, 0)), (255, 255, 255)),
        (one_pixel("RGBA", (0, 0, 200, 128)), (127, 127, 227)),
        (one_pixel("RGBA", (0, 0, 200, 128), "WEBP", lossless=True), (127, 127, 227)),
        (one_pixel("RGBA", (200, 0, 0, 128), icc_profile=profile_with_red_and_blue_swapped()), (127, 127, 227)),
        (one_pixel("LA", (0, 128)), (127, 127, 127)),
        (one_pixel("P", 1, transparency=b"\xff\x80"), (127, 127, 227)),
        (one_pixel("P", 1, "GIF", transparency=1), (255, 255, 255)),
        (one_pixel("RGB", (0, 9, 0), transparency=(0, 9, 0)), (255, 255, 255)),
        (one_pixel("L", 9, transparency=9), (255, 255, 255)),
        (one_pixel("1", 0, transparency=0), (255, 255, 255)),
        (one_pixel("I;16", 25700, transparency=25700), (255, 255, 255)),
        (one_pixel("I;16", 25701, transparency=25700), (100, 100, 100)),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_transparency_is_shown_over_white(data, shown):
    assert distance(open_image(data, 1).getpixel((0, 0)), shown) <= 1
    assert distance(transformed(data, size=2), shown) <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_crops_are_taken_from_the_upright_image(decoder, kind, orientation):
    data = encode(PICTURE, kind, exif=exif_orientation(orientation), **SHARP if kind == "JPEG" else {})
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert upright.size == ((64, 96) if orientation > 4 else (96, 64))
    assert np.array_equal(open_image(data, 10**8), upright)
    for seed in range(4):
        assert distance(transformed(data, seed, size=64), transformed(encode(upright, "BMP"), seed, size=64)) < 1
