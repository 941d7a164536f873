"""What the name of a file or folder says about it, and how such names are stored and shown."""

import functools
import re
import unicodedata
from collections.abc import Iterable

from nighttrain.errors import InputError

SPLITS = ("train", "val", "test")

IMAGE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "gif", "bmp", "tif", "tiff", "avif", "jp2"}
    | {"ppm", "pgm", "pbm", "pnm"}
)
PARQUET_SUFFIXES = frozenset({"parquet", "parq", "pq"})

SHARD = re.compile(r"(?i)\.(tar|tar\.(gz|bz2|xz)|tgz)$")

IMAGE_COLUMN = re.compile(
    r"((image|img|file|photo|picture|s3|relative|image_file)_?)?(paths?|url|uri|bytes|data|content)"
    r"|(image|img|file|photo|picture)(_?file)?(s|_?name|_?id)?|fname|jpe?g|png"
)
"""The `column_key` of a column of images, or of their paths."""

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_CLUTTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "#recycle", "system volume information", "lost+found"}
    | {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "_success", "_temporary", "_delta_log"}
)
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_STORED_BYTE = re.compile("\0([0-9a-f]{2})")


def suffix(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return ending.lower() if dot and "/" not in ending else ""


def is_image(name: str) -> bool:
    return suffix(name) in IMAGE_SUFFIXES


def is_clutter(name: str) -> bool:
    """Left by an operating system, an editor or a tool. Hidden names cover .DS_Store, ._* and .ipynb_checkpoints."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def split_named(name: str) -> str | None:
    """The split that `name` is a usual name for."""
    return _SPLIT_WORDS.get(name.strip().lower())


@functools.lru_cache(maxsize=4096)
def split_mentioned(name: str) -> str | None:
    """The one split that a word of `name` stands for, as in train2017, seg_test or TrainingSet."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", unicodedata.normalize("NFKC", name))
    splits = {split_named(word.lower().removesuffix("set")) for word in words} - {None}
    return splits.pop() if len(splits) == 1 else None


def split_in_name(name: str) -> str | None:
    """The split of a table, going by its path within the data set."""
    *folders, file = name.split("/")
    folders = [folder for folder in folders if "=" not in folder]  # a partition is a column, and may be a label
    guesses = (*map(split_named, reversed(folders)), split_mentioned(file), *map(split_mentioned, reversed(folders)))
    return next(filter(None, guesses), None)


def column_key(name: str) -> str:
    """One spelling for "File Name", "file-name" and "fileName"."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def storable(path: str) -> str:
    """Arrow holds only UTF-8, so any other byte becomes NUL, which no path contains, and two hex digits."""
    return path if path.isascii() else _RAW_BYTE.sub(lambda byte: f"\0{ord(byte[0]) - 0xDC00:02x}", path)


def openable(path: str) -> str:
    """Undoes `storable`."""
    return _STORED_BYTE.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), path) if "\0" in path else path


def displayed(path: str) -> str:
    return _STORED_BYTE.sub(r"\\x\1", storable(path))


def composed(name: str) -> str:
    """One spelling for an accented letter, which macOS writes as two characters and others as one."""
    return unicodedata.normalize("NFC", name)


def class_name(label: str) -> str:
    """One spelling for labels that look alike: any kind of space is one space, and invisible marks are dropped."""
    return " ".join(re.sub("[\0\u200b\u2060\ufeff]", "", composed(displayed(label))).split())


def found_in(text: str, pattern: str) -> str | None:
    """The label that data.label_pattern finds."""
    try:
        match = re.search(pattern, text)
        return (class_name(match[1] or "") or None) if match else None
    except (re.error, IndexError) as error:
        raise InputError(f"data.label_pattern must be a regular expression with (a group): {error}.") from None


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    shown = [displayed(str(name)) for name in names]
    more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
