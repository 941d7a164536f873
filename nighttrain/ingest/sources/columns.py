"""Recognises which columns of a table hold the image, the label and the split."""

import io
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from nighttrain.errors import InputError
from nighttrain.ingest.sources.names import IMAGE_COLUMNS, column_key, is_image, some, split_mentioned
from nighttrain.ingest.sources.sheets import Sheet, is_binary, is_text

_LABEL = re.compile(
    r"(.*_)?(labels?|class(es)?|category|target|species|breed|synset|wnid|cls|y)(_?(name|id|idx|index))?"
)
_NUMBERING = re.compile(r"(.*_)?(id|idx|index|row|no)|unnamed_0|index_level_0")
_SPLIT = re.compile(r"(.*_)?(splits?|set|subset|partition|usage|phase|stage|fold)|dataset")
_SET_BOTH = "Set data.image_column and data.label_column."


class NoColumn(InputError):
    """The table lacks a column, so it may just be a table about something else."""


def image_column(sheet: Sheet, chosen: str | None, embedded: bool | None) -> str:
    """`embedded` asks for a column of images, or one of paths; None takes either, and prefers images."""
    names = _named(sheet, chosen, "image_column") if chosen else list(sheet.types)
    binary = [name for name in names if is_binary(sheet.types[name]) and embedded is not False]
    text = [name for name in names if is_text(sheet.types[name]) and embedded is not True]
    if images := [name for name in binary if _holds_images(sheet, name, trusted=bool(chosen))]:
        return _only(sheet, [name for name in images if _is_image_name(name)] or images, "images", "image_column")
    paths = [name for name in text if _holds_paths(sheet, name)]
    known = [name for name in text if chosen or _is_image_name(name) or column_key(name) == "id"]
    if candidates := [name for name in paths if name in known] or paths or known:
        if len(candidates) > 1 and not any(is_label_name(sheet, name) for name in sheet.types):
            raise NoColumn(f"{sheet} has no clear columns of paths and labels. {_listed(sheet)} {_SET_BOTH}")
        return _only(sheet, candidates, "the images' paths", "image_column")
    if chosen and embedded is not True and len(names) == 1 and pa.types.is_integer(sheet.types[names[0]]):
        return names[0]
    what = {True: "images", False: "image paths", None: "images or their paths"}[embedded]
    if chosen:
        raise NoColumn(f"data.image_column: the column {chosen!r} of {sheet} does not hold {what}. {_listed(sheet)}")
    if not sheet.types:
        raise NoColumn(f"{sheet} is empty. It needs a row for each image, with its path and its label.")
    raise NoColumn(f"{sheet} has no column of {what}. {_listed(sheet)} Name one with data.image_column.")


def label_column(sheet: Sheet, chosen: str | None, taken: Sequence[str | None], notes: list[str]) -> str | None:
    """None if the table has no column that could be one."""
    if chosen:
        return _only(sheet, _named(sheet, chosen, "label_column"), "labels", "label_column")
    structs = tuple(f"{name.rpartition('.')[0]}." for name in taken if name and "." in name)
    free = [name for name in sheet.types if name not in taken and not name.startswith(structs)]
    free = [name for name in free if not is_binary(sheet.types[name])]
    known = [name for name in free if is_label_name(sheet, name)]
    if exact := [name for name in known if _key(name) == "label"]:
        label = _only(sheet, exact, "labels", "label_column")
        if others := [name for name in known if name != label]:
            notes.append(f"Labels come from the column {label}, not {some(others)}. data.label_column chooses.")
        return label
    if known:
        return _only(sheet, _without_numbered_twins(known), "labels", "label_column")
    rest = [name for name in free if not (_NUMBERING.fullmatch(_key(name)) or _is_image_name(name))]
    rest = [name for name in rest if not _is_row_number(sheet, name) or len(rest) == 1]
    if len(rest) == 1 and not pa.types.is_nested(sheet.types[rest[0]]):
        notes.append(f"Labels come from the column {rest[0]}, the only one left. data.label_column chooses.")
        return rest[0]
    if rest:
        raise NoColumn(f"{sheet} has no column with a usual name for labels. {_listed(sheet)} Set data.label_column.")
    return None


def is_label_name(sheet: Sheet, name: str) -> bool:
    return name in sheet.class_names or bool(_LABEL.fullmatch(_key(name)))


def split_column(sheet: Sheet, chosen: str | None, taken: Sequence[str | None], notes: list[str]) -> str | None:
    if chosen:
        column = _only(sheet, _named(sheet, chosen, "split_column"), "splits", "split_column")
        if not (is_text(sheet.types[column]) and any(_splits_in(sheet, column))):
            raise InputError(
                f"data.split_column: the column {column} of {sheet} holds {some(dict.fromkeys(sheet.head(column)))}. "
                "Its values must be train, val or test."
            )
        return column
    found = []
    for name, kind in sheet.types.items():
        if name in taken:
            continue
        if is_text(kind) and _holds_splits(sheet, name):
            found.append(name)
        elif _key(name) == "split" and sheet.head(name):
            notes.append(f"The column {name} is not used, because its values are not train, val or test.")
    exact = [name for name in found if _key(name) == "split"]
    return _only(sheet, exact or found, "splits", "split_column") if found else None


def _holds_splits(sheet: Sheet, name: str) -> bool:
    if name.isdigit():  # there is no header to go by
        return all(_splits_in(sheet, name) or [None])
    return bool(_SPLIT.fullmatch(_key(name))) and any(_splits_in(sheet, name))


def _splits_in(sheet: Sheet, column: str) -> list[str | None]:
    return [split_mentioned(value) for value in pc.unique(sheet.read(column)).drop_null()[:100].to_pylist()]


def _named(sheet: Sheet, chosen: str, setting: str) -> list[str]:
    """The column of that name, in any case; or the fields of the struct of that name."""
    if chosen in sheet.types:
        return [chosen]
    key = column_key(chosen)
    names = [name for name in sheet.types if key in (column_key(name), column_key(name.rpartition(".")[0]))]
    if not names:
        raise NoColumn(f"data.{setting}: {sheet} has no column {chosen!r}. {_listed(sheet)}")
    return names


def _only(sheet: Sheet, names: list[str], what: str, setting: str) -> str:
    if len(names) > 1:
        raise InputError(f"{sheet} has several columns that could hold {what}: {some(names, 10)}. Set data.{setting}.")
    return names[0]


def _listed(sheet: Sheet) -> str:
    return f"Its columns are: {some(sheet.types, 20)}." if sheet.types else "It is empty."


def _key(name: str) -> str:
    """A repeated title, which was made unique with its position, counts as that title."""
    return column_key(re.sub(r" \d+$", "", name))


def _is_image_name(name: str) -> bool:
    return _key(name.removesuffix(".bytes").removesuffix(".path")) in IMAGE_COLUMNS


def _holds_images(sheet: Sheet, name: str, trusted: bool) -> bool:
    if name.endswith(".bytes"):  # Hugging Face's struct has only a path if the images were not embedded
        path = f"{name.removesuffix('bytes')}path"
        return name in sheet.bulky or path not in sheet.types or bool(sheet.head(name)) or not sheet.head(path)
    return trusted or _is_image_name(name) or any(map(_is_an_image, sheet.head(name)))


def _is_an_image(value: object) -> bool:
    try:
        Image.open(io.BytesIO(value if isinstance(value, bytes) else b"")).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def _holds_paths(sheet: Sheet, name: str) -> bool:
    values = sheet.head(name)
    return 2 * sum(is_image(str(value).strip()) for value in values) >= max(len(values), 1)


def _is_row_number(sheet: Sheet, name: str) -> bool:
    """The untitled first column that pandas and R write."""
    return name == "1" and all(str(value).isdigit() for value in sheet.head(name))


def _without_numbered_twins(names: list[str]) -> list[str]:
    """Of class_id and class_name, the name."""
    keys = {_key(name) for name in names}

    def has_twin(key: str) -> bool:
        stem = re.sub(r"_?(id|idx|index)$", "", key)
        return stem != key and bool({stem, f"{stem}_name", f"{stem}name"} & keys)

    return [name for name in names if not has_twin(_key(name))]
