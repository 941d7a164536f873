"""Counts and sizes in words."""

from inflection import pluralize


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else pluralize(noun)}"


def format_size(size: int) -> str:
    for unit, name in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
