"""Text for people to read."""

import difflib
import re
from collections.abc import Container, Iterable

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """A file name or a label must not steer a terminal. The escapes are JSON's, so JSON keeps its meaning."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str) -> str:
    """Where a name must not start a line, or a column, of its own."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def without_mentions(text: str) -> str:
    """An invisible space keeps @here, or @someone, from notifying anyone in a chat or a pull request."""
    return re.sub(r"(?<![\w*])@(?=[\w&])|@(?=everyone|here)", "@\N{ZERO WIDTH SPACE}", text)


def count(number: int, noun: str) -> str:
    from inflection import pluralize  # here, since the self-test runs where it is not installed

    return f"{number:,} {noun if number == 1 else pluralize(noun)}"


def format_size(size: int) -> str:
    for unit, name in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def aligned(rows: list[list[str]], right: Container[int] = ()) -> str:
    """As columns, of which those in `right` are flush right."""
    rows = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = (
        [cell.rjust(widths[n]) if n in right else cell.ljust(widths[n]) for n, cell in enumerate(row)] for row in rows
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    close = difflib.get_close_matches(name, set(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]}?" if close else ""


def without_terminal_codes(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
