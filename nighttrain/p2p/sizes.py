"""Byte counts as people write them. Units follow dd: `64k` and `64KiB` are binary, `64kB` is decimal."""

import re
from fractions import Fraction

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmg])(ib|i|b)?|b)?")


def parse_size(written: object) -> int:
    match = _SIZE.fullmatch(str(written).strip().lower())
    if not match:
        raise ValueError(f"{written!r} is not a size; write one like 4096, 64k or 1MiB")
    number, prefix, suffix = match.groups()
    unit: int = (1000 if suffix == "b" else 1024) ** ("kmg".index(prefix) + 1) if prefix else 1
    size = Fraction(number) * unit
    if size.denominator != 1:
        raise ValueError(f"{written!r} is not a whole number of bytes")
    if not 1 <= size <= GIB:
        raise ValueError(f"{written!r} is out of range; a size is from 1 B to 1 GiB")
    return int(size)


def doubling(low: int, high: int) -> list[int]:
    """From `low`, doubling, and ending on `high` even if that is less than a doubling away."""
    if not 0 < low <= high:
        raise ValueError(f"{low}..{high} is not a range; write the smaller end first, and start above zero")
    steps = [low]
    while steps[-1] < high:
        steps.append(min(steps[-1] * 2, high))
    return steps
