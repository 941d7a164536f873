"""Bytes to text, for the files that people write."""

import charset_normalizer

# Without such a list, short files are taken for some other code page.
_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_8"]  # the last for text that is padded with NUL


def decode_text(data: bytes) -> str | None:
    """From UTF-8, UTF-16, UTF-32 or Windows-1252. None if it is text in none of them."""
    match = charset_normalizer.from_bytes(data, cp_isolation=_WIDE if b"\0" in data[:64] else _NARROW).best()
    return None if match is None else str(match)
