"""Keeps users' text as text in GitHub's flavour of Markdown."""

import re
from urllib.parse import quote

from nighttrain.common.text import printable, without_mentions

# An underscore inside a word is no emphasis, which keeps the names of metrics readable in the source.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?!\d)|(?<=\d)[.)](?= )")


class Markdown(str):
    """It is written out as it is."""


def escape(value: object) -> str:
    if isinstance(value, Markdown):
        return value
    return _MARKUP.sub(r"\\\g<0>", without_mentions(_one_line(str(value))))


def code(text: str) -> Markdown:
    ticks = _longer_fence(text, least=1)
    space = " " if "`" in text else ""
    return Markdown(f"{ticks}{space}{_one_line(text)}{space}{ticks}")


def code_block(text: str) -> Markdown:
    fence = _longer_fence(text, least=3)
    return Markdown(f"{fence}text\n{printable(text)}\n{fence}")


def link(label: str, url: str) -> Markdown:
    return Markdown(f"[{escape(label)}]({quote(url, safe=':/?#@&=+%,;')})" if is_address(url) else escape(label))


def is_address(url: str) -> bool:
    """A record may have been edited, and a link to javascript: must not get into a page."""
    return url.startswith(("https://", "http://", "file:///", "../"))


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _longer_fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
