"""A JPEG's header, read in Python so that the C decoder is handed only checked numbers and whole tables."""

import struct
from collections import defaultdict
from typing import NamedTuple

BASELINE_FRAME, EXTENDED_FRAME, HUFFMAN_TABLES = 0xC0, 0xC1, 0xC4
START_OF_SCAN, QUANTISATION_TABLES, RESTART_INTERVAL = 0xDA, 0xDB, 0xDD
JFIF, EXIF, ICC, ADOBE, COMMENT = 0xE0, 0xE1, 0xE2, 0xEE, 0xFE
SEQUENTIAL_MARKERS = frozenset(
    {BASELINE_FRAME, EXTENDED_FRAME, HUFFMAN_TABLES, START_OF_SCAN, QUANTISATION_TABLES, RESTART_INTERVAL, COMMENT}
    | set(range(JFIF, JFIF + 16))
)
ORIENTATION_TAG = 0x0112
MAX_MCU_BLOCKS = 10
ALL_COEFFICIENTS = b"\x00\x3f\x00"


class Header(NamedTuple):
    segments: dict[int, list[bytes]]
    """By marker, up to and including the header of the first scan."""
    scan_start: int


class Component(NamedTuple):
    blocks_across: int
    blocks_down: int
    quantisation: bytes
    dc_codes: bytes
    ac_codes: bytes


class Frame(NamedTuple):
    width: int
    height: int
    restart_interval: int
    components: list[Component]


def read_header(data: bytes) -> Header | None:
    """None unless `data` is a JPEG whose segments lead to a scan."""
    if not data.startswith(b"\xff\xd8\xff"):
        return None
    segments = defaultdict(list)
    position = 2
    # Like libjpeg, pass over stray bytes between segments.
    while 0 <= (position := data.find(0xFF, position)) <= len(data) - 4:
        marker = data[position + 1]
        if marker in (0, 0xFF):
            position += 1
            continue
        start, position = position + 4, position + 2 + (data[position + 2] << 8 | data[position + 3])
        if not start <= position <= len(data):
            return None
        segments[marker].append(data[start:position])
        if marker == START_OF_SCAN:
            return Header(dict(segments), position)
    return None


def orientation(header: Header) -> int:
    """EXIF's orientation, 1 to 8. Viewers show a file as stored when its EXIF is damaged."""
    for segment in header.segments.get(EXIF, ()):
        if not segment.startswith(b"Exif\0\0"):
            continue
        tiff = segment[6:]
        order = "<" if tiff.startswith(b"II") else ">"
        try:
            (directory,) = struct.unpack_from(order + "I", tiff, 4)
            (count,) = struct.unpack_from(order + "H", tiff, directory)
            for entry in range(count):
                tag, kind, _, short = struct.unpack_from(order + "HHIH", tiff, directory + 2 + 12 * entry)
                if tag == ORIENTATION_TAG:
                    return int(short) if kind == 3 and 1 <= short <= 8 else 1
        except struct.error:
            break
    return 1


def colour_profile(header: Header) -> bytes:
    chunks = sorted(segment for segment in header.segments.get(ICC, ()) if segment.startswith(b"ICC_PROFILE\0"))
    return b"".join(chunk[14:] for chunk in chunks)


def sequential_frame(header: Header) -> Frame | None:
    """None unless this is the common kind of JPEG: 8-bit grey or YCbCr, Huffman-coded in a single scan."""
    if not header.segments.keys() <= SEQUENTIAL_MARKERS:
        return None
    try:
        return _frame(header.segments)
    except (ValueError, LookupError, struct.error):
        return None


def _frame(segments: dict[int, list[bytes]]) -> Frame:
    (frame,) = segments.get(BASELINE_FRAME, []) + segments.get(EXTENDED_FRAME, [])
    (scan,) = segments[START_OF_SCAN]
    precision, height, width, count = struct.unpack_from(">BHHB", frame)
    names = frame[6::3]
    if precision != 8 or not width or not height or count not in (1, 3) or len(frame) != 6 + 3 * count:
        raise ValueError("not 8-bit grey or colour")
    if scan[0] != count or scan[1:-3:2] != names or not scan.endswith(ALL_COEFFICIENTS):
        raise ValueError("more than one scan")
    if count == 3 and not _is_ycbcr(segments, names):
        raise ValueError("stored as RGB")

    # A lone component's blocks come one at a time, whatever the frame says.
    sampling = [divmod(factors, 16) for factors in frame[7::3]] if count == 3 else [(1, 1)]
    most_across, most_down = sampling[0]
    if sum(across * down for across, down in sampling) > MAX_MCU_BLOCKS or not all(
        across and down and most_across % across == most_down % down == 0 for across, down in sampling
    ):
        raise ValueError("unusual subsampling")

    quantisation, codes = _quantisation_tables(segments[QUANTISATION_TABLES]), _huffman_tables(segments[HUFFMAN_TABLES])
    components = [
        Component(across, down, quantisation[table], codes[0, selectors >> 4], codes[1, selectors & 15])
        for (across, down), table, selectors in zip(sampling, frame[8::3], scan[2:-3:2], strict=True)
    ]
    (restart_interval,) = struct.unpack(">H", segments.get(RESTART_INTERVAL, [b"\0\0"])[-1])
    return Frame(width, height, restart_interval, components)


def _is_ycbcr(segments: dict[int, list[bytes]], names: bytes) -> bool:
    """libjpeg's guess: the standard leaves the colour space open."""
    if any(segment.startswith(b"JFIF\0") for segment in segments.get(JFIF, ())):
        return True
    transforms = [segment[11] for segment in segments.get(ADOBE, ()) if segment.startswith(b"Adobe")]
    return transforms[-1] != 0 if transforms else names != b"RGB"


def _quantisation_tables(segments: list[bytes]) -> dict[int, bytes]:
    tables = {}
    for segment in segments:
        for number, table in struct.iter_unpack("B64s", segment):
            if number > 3:
                raise ValueError("a 16-bit table")
            tables[number] = table
    return tables


def _huffman_tables(segments: list[bytes]) -> dict[tuple[int, int], bytes]:
    tables = {}
    for segment in segments:
        start = 0
        while start < len(segment):
            end = start + 17 + sum(segment[start + 1 : start + 17])
            if end > len(segment):
                raise ValueError("a table is cut short")
            tables[divmod(segment[start], 16)] = segment[start + 1 : end]
            start = end
    return tables
