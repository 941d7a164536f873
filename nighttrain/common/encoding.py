"""Bytes to text, for the files that people write."""

import json
import math

from charset_normalizer import from_bytes


def decode_text(data: bytes) -> str | None:
    """From UTF-8, UTF-16, UTF-32 or Windows-1252. None if it is text in none of them."""
    unicode = json.detect_encoding(data)  # by its byte order mark, or its zeros
    encodings = [unicode, "cp1252"] if unicode == "utf-8" else [unicode.removesuffix("-sig")]
    matches = from_bytes(data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
    # Not the best by its score, for which rare Chinese characters are likelier to be Windows-1252.
    match = min(matches, key=lambda one: one.encoding == "cp1252", default=None)
    return None if match is None else str(match)
