import struct
import subprocess
import sys
from pathlib import Path

import pytest

from nighttrain.ingest.decode import UnreadableImage, check_image, open_image
from tests.ingest.decode.images import distance, encode, photo, transformed

PICTURE = photo(96, 160)
JPEG = encode(PICTURE)
WITH_THUMBNAIL = encode(PICTURE, comment=encode(photo(16, 16)))
SCAN = JPEG.index(b"\xff\xda") + 14

UNREADABLE = {
    "empty": (b"", "empty"),
    "web page": (b"<html>404 Not Found</html>", "not an image"),
    "PostScript": (encode(photo(4, 4), "EPS"), "not an image"),
    "cut in the header": (JPEG[:100], "truncated|not an image"),
    "header only": (JPEG[:SCAN], "truncated"),
    "cut in the middle": (JPEG[: len(JPEG) // 2], "truncated"),
    "cut in the last rows": (JPEG[:-20], "truncated"),
    "cut, with a whole thumbnail": (WITH_THUMBNAIL[:-20], "truncated"),
    "cut, and filled with zeros": (JPEG[:-500] + bytes(5000), "truncated"),
    "cut, with restart markers": (encode(PICTURE, restart_marker_rows=1)[:-20], "truncated"),
    "cut progressive": (encode(PICTURE, progressive=True)[:-20], "truncated"),
    "cut PNG": (encode(PICTURE, "PNG")[:-200], "truncated"),
    "cut GIF": (encode(PICTURE, "GIF")[:-200], "truncated"),
    "cut WebP": (encode(PICTURE, "WEBP")[:-200], "truncated|damaged"),
    "impossible Huffman table": (JPEG.replace(b"\x00\x00\x01\x05\x01\x01", b"\x00\x03\x00\x03\x01\x01", 1), "damaged"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_unreadable_for_every_caller_and_every_crop(decoder, name):
    data, reason = UNREADABLE[name]
    for read in (check_image, open_image):
        with pytest.raises(UnreadableImage, match=reason):
            read(data, 10**8)
    for seed in range(20):
        with pytest.raises(UnreadableImage, match=reason):
            transformed(data, seed, size=16)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_pixel_limit_is_applied_before_decoding(decoder, kind):
    data = encode(PICTURE, kind)
    check_image(data, 96 * 160)
    for read in (check_image, open_image, lambda data, limit: transformed(data, max_pixels=limit)):
        with pytest.raises(UnreadableImage, match="96 × 160 pixels is over the limit of 15,359"):
            read(data[:1000], 96 * 160 - 1)


def test_a_header_that_claims_billions_of_pixels_is_refused(decoder):
    with pytest.raises(UnreadableImage, match="over the limit"):
        transformed(JPEG.replace(struct.pack(">HH", 160, 96), struct.pack(">HH", 60_000, 60_000), 1))


def test_a_scan_that_ends_early_but_properly_is_grey_below_as_in_a_viewer(decoder):
    data = JPEG[: len(JPEG) // 2] + b"\xff\xd9"
    ours, intact = (transformed(file, size=160, augmentation="whole") for file in (data, JPEG))
    assert distance(ours[:40], intact[:40]) == 0
    assert distance(ours[-40:], 128) == 0


@pytest.mark.slow
@pytest.mark.extended
def test_damaged_files_do_not_trip_the_sanitisers():
    fuzzer = Path(__file__).parents[3] / "benchmarks" / "fuzz_decoder.py"
    done = subprocess.run([sys.executable, fuzzer, "--cases", "1500"], capture_output=True, text=True, timeout=300)
    if done.returncode == 77:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    assert "decoded" in done.stdout
    assert "declined" in done.stdout
