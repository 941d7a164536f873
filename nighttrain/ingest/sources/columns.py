"""Recognises which columns of a table hold the image, the label and the split."""

import re
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from nighttrain.errors import InputError
from nighttrain.ingest.sources.names import IMAGE_COLUMN, column_key, is_image, some, split_mentioned, split_named
from nighttrain.ingest.sources.settings import Layout, SplitSettings
from nighttrain.ingest.sources.sheets import BINARY, TEXT, Sheet

NUMBER = re.compile(r"-?\d+(\.\d+|,0)?([eE][-+]\d+)?")
NO_VALUE = {"", "nan", "NaN", "NULL", "<NA>", "#N/A", "\\N"}
_LABEL = re.compile(
    r"(.*_)?(labels?|class(es)?|category|target|species|breed|synset|wnid|cls|y)(_?(name|id|idx|index))?"
)
_NUMBERING = re.compile(r"(.*_)?(id|idx|index|row|no)|unnamed_0|index_level_0")
_DIGEST = re.compile(r".*(sha\d*|md5|hash|digest|checksum|uuid|embedding)|(.*_)?id")
_SPLIT = re.compile(r"(.*_)?(splits?|set|subset|partition|usage|phase|stage|fold)|dataset|i[sn]_(train|val|test).*")
_BARE_FLAGS = {"train", "training", "val", "validation", "test"}
_REMARK = re.compile(r"(remark|comment)s?|notes")
_MARKS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0}


class NoColumn(InputError):
    """The table lacks a column, so it may just be a table about something else."""


def image_column(sheet: Sheet, chosen: str | None, layout: Layout) -> str:
    """A column of images, or else one of their paths."""
    names = _named(sheet, chosen, "image_column") if chosen else list(sheet.types)
    binary = [name for name in names if sheet.types[name] in BINARY and layout != "table"]
    binary = [name for name in binary if chosen or not _DIGEST.fullmatch(_key(name))]
    text = [name for name in names if sheet.types[name] in TEXT and layout != "parquet"]
    if any(chosen or _is_image_name(name) or name.endswith(".bytes") for name in binary):
        return _only(sheet, [name for name in binary if _is_image_name(name)] or binary, "images", "image_column")
    paths = [name for name in text if _holds_paths(sheet, name)]
    known = [name for name in text if chosen or _is_image_name(name) or column_key(name) == "id"]
    ids = [name for name in text[:1] if not is_label_name(sheet, name)]  # the search for their images will tell
    others = names if chosen and layout != "parquet" else binary or ids
    candidates = [name for name in paths if name in known] or paths or known or others
    if not candidates or (len(candidates) > 1 and not any(is_label_name(sheet, name) for name in sheet.types)):
        raise NoColumn(
            f"{sheet} has no column that clearly holds images or their paths. {_listed(sheet)} Set data.image_column."
        )
    return _only(sheet, candidates, "images", "image_column")


def label_columns(sheet: Sheet, settings: SplitSettings, taken: Sequence[str | None]) -> list[str]:
    """One column, or several that are one-hot; none if the table has no column that could be one."""
    if chosen := settings.label_columns or ([settings.label_column] if settings.label_column else []):
        return [_only(sheet, _named(sheet, name, "label_column"), "labels", "label_column") for name in chosen]
    if settings.label_pattern or settings.label_suffix:
        return []
    structs = tuple(f"{name.rpartition('.')[0]}." for name in taken if name and "." in name)
    free = [name for name in sheet.types if name not in taken and not name.startswith(structs)]
    free = [name for name in free if sheet.types[name] not in BINARY and not _REMARK.fullmatch(_key(name))]
    rest = [name for name in free if not (_NUMBERING.fullmatch(_key(name)) or _is_image_name(name))]
    if len(rest) > 1 and rest[0] == "1" and all(str(value).isdigit() for value in sheet.head("1")):
        del rest[0]  # the untitled row numbers that pandas and R write
    known = [name for name in free if is_label_name(sheet, name)]
    if exact := [name for name in known if _key(name) in ("label", "labels")]:
        return [_only(sheet, exact, "labels", "label_column")]
    is_flat = not any(pa.types.is_nested(sheet.types[name]) for name in rest)
    may_be_classes = is_flat and len(rest) > max(1, len(known)) and not all(map(split_named, rest))
    if may_be_classes:
        is_one_hot = marks(sheet, rest).sum(axis=1) == 1
        if is_one_hot.all() or (not known and is_one_hot.mean() > 0.9):  # then the few other rows are named
            return rest
    if known:
        if len({re.sub(r"_?(name|id|idx|index)$", "", _key(name)) for name in known}) == 1:  # class_id and class_name
            known = [name for name in known if not re.search(r"(id|idx|index)$", _key(name))] or known
        return [_only(sheet, known, "labels", "label_column")]
    if len(rest) > 1 or not is_flat:
        raise NoColumn(
            f"{sheet} has no column with a usual name for labels. {_listed(sheet)} "
            "Set data.label_column, or data.label_columns if they are one-hot."
        )
    return rest


def is_label_name(sheet: Sheet, name: str) -> bool:
    return name in sheet.class_names or is_usual_label(name)


def is_usual_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(_key(name)))


def marks(sheet: Sheet, names: list[str]) -> npt.NDArray[np.int64]:
    """Each cell of these columns as 0 or 1; or as 2, if it is neither."""
    columns = [sheet.text(name).fill_null("0").dictionary_encode() for name in names]
    meanings = [[_MARKS.get(_plain(value), 2) for value in column.dictionary.to_pylist()] for column in columns]
    return np.column_stack([np.take(of, column.indices) for of, column in zip(meanings, columns, strict=True)])


def split_column(sheet: Sheet, settings: SplitSettings, taken: Sequence[str | None]) -> str | None:
    if settings.split_column:
        return _only(sheet, _named(sheet, settings.split_column, "split_column"), "splits", "split_column")
    free = [name for name, kind in sheet.types.items() if name not in taken and not (kind.num_fields or kind in BINARY)]
    exact = [name for name in free if _key(name) in ("split", "partition")]
    exact = [name for name in exact if sheet.head(name) or f"{name}=" in sheet.name]  # an empty column says nothing
    found = exact or [name for name in free if _holds_splits(sheet, name, settings)]
    if settings.split_values and not found:
        raise NoColumn(
            f"{sheet} has no column that clearly names each row's split. {_listed(sheet)} Set data.split_column."
        )
    return _only(sheet, found, "splits", "split_column") if found else None


def split_of(value: str, column: str, settings: SplitSettings) -> str | None:
    if settings.split_values:
        for split, values in settings.split_values.items():
            if _plain(value) in map(_plain, values if isinstance(values, list) else [values]):
                return split
        return None
    if (flag := re.match("(?:i[sn]_)?(train|val|test)", _key(column))) and _plain(value) in _MARKS:
        otherwise = "val" if flag[1] == "train" else "train"
        return flag[1] if _MARKS[_plain(value)] else otherwise
    return split_mentioned(value)


def _holds_splits(sheet: Sheet, name: str, settings: SplitSettings) -> bool:
    # Without a label column, `train` may be one of the one-hot classes.
    is_flag = _key(name) in _BARE_FLAGS and any(is_label_name(sheet, other) for other in sheet.types)
    is_usual = is_flag or _SPLIT.fullmatch(_key(name))
    if not is_usual and (is_label_name(sheet, name) or sheet.types[name] not in TEXT):
        return False
    values = pc.unique(sheet.text(name)).drop_null()[:100].to_pylist()
    if is_usual:
        return any(split_of(value, name, settings) for value in values)
    splits = set(map(split_mentioned, values))
    return bool(values) and (all(map(split_named, values)) or (len(splits) > 1 and None not in splits))


def whole_number(text: str) -> str:
    """One spelling for 1, 1.0 and 1E+00, as pandas and spreadsheets write it. Other text stays as it is, 007 too."""
    is_number = NUMBER.fullmatch(text) and not re.fullmatch("[0-9]+", text)
    return str(int(number)) if is_number and (number := float(text.replace(",", "."))).is_integer() else text


def _plain(value: object) -> str:
    return whole_number(str(value).strip().casefold())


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
    return bool(IMAGE_COLUMN.fullmatch(_key(name.removesuffix(".bytes").removesuffix(".path"))))


def _holds_paths(sheet: Sheet, name: str) -> bool:
    values = sheet.head(name)
    return 2 * sum(is_image(str(value).strip()) for value in values) >= max(len(values), 1)
