"""Refuses a reading that makes no sense, whichever layout or setting produced it."""

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from nighttrain.common.text import count
from nighttrain.errors import InputError
from nighttrain.ingest.sources.index import Part, by_split, distinct
from nighttrain.ingest.sources.listing import real_files
from nighttrain.ingest.sources.names import displayed, some
from nighttrain.ingest.sources.settings import DataSettings

STATE_LABELS = "Say where the labels are with data.label_column, data.label_pattern or data.label_suffix."
STATE_SPLITS = "State each split with data.train and data.val, such as data.val={path: val.csv, label_column: name}."


def is_many(some_rows: int, all_rows: int) -> bool:
    """Over a tenth. In a small set that is a row or two, so up to ten pass there, if they are not the majority."""
    return some_rows > max(all_rows / 10, min(10, all_rows / 2))


def sensible_splits(parts: list[Part], settings: DataSettings, notes: list[str]) -> dict[str, pa.Table]:
    """Each split's rows, without repeats and rows that have no label."""
    splits = by_split(pa.concat_tables(part.rows for part in parts))
    if not any(rows["label"].null_count < len(rows) for rows in splits.values()):
        raise InputError(f"There is no row with both an image and a label. {STATE_LABELS}")
    if len(splits) == 1 and "train" not in splits and not settings.stated_splits():
        notes.append(f"The {some(splits)} split is the only one, so it is used as the whole data set.")
        splits = {"train": splits.popitem()[1]}
    trained = distinct(splits["train"]["label"]) if "train" in splits else set()
    for split, rows in list(splits.items()):
        if split == "test" and trained and trained.isdisjoint(distinct(rows["label"])):
            notes.append("The test split has no labels, or none that the train split has.")
            splits[split] = rows.set_column(1, "label", [pa.nulls(len(rows), pa.string())])
        elif labelled := _with_labels(rows, split, settings.max_unlabelled, notes):
            splits[split] = labelled if parts[0].image_column else _each_file_once(labelled, split, notes)
        else:
            del splits[split]
    _check_classes(splits, any(part.guessed for part in parts), settings, notes)
    return splits


def _with_labels(rows: pa.Table, split: str, limit: float | None, notes: list[str]) -> pa.Table:
    if missing := rows["label"].null_count:
        if is_many(missing, len(rows)) if limit is None else missing > limit * len(rows):
            example = displayed(rows.filter(rows["label"].is_null())["path"][0].as_py())
            raise InputError(
                f"{missing:,} of the {len(rows):,} rows of the {split} split have no label, such as {example}. "
                f"To leave them out, raise data.max_unlabelled. {STATE_SPLITS}"
            )
        notes.append(f"Left out {count(missing, 'row')} of the {split} split for having no label.")
    return rows.filter(rows["label"].is_valid())


def _each_file_once(rows: pa.Table, split: str, notes: list[str]) -> pa.Table:
    files = real_files(rows["path"].to_pylist())
    if len(set(files)) == len(files):
        return rows
    labels = rows["label"].to_pylist()
    first: dict[str, int] = {}
    for position, file in enumerate(files):
        if (label := labels[first.setdefault(file, position)]) != labels[position]:
            raise InputError(
                f"{displayed(file)} is labelled as both class {label} and class {labels[position]}. Keep one label."
            )
    notes.append(f"Left out {count(len(files) - len(first), 'row')} of the {split} split for repeating an image.")
    return rows.take(list(first.values()))


def _check_classes(splits: dict[str, pa.Table], guessed: bool, settings: DataSettings, notes: list[str]) -> None:
    labels = pa.chunked_array([chunk for rows in splits.values() for chunk in rows["label"].chunks]).drop_null()
    classes = sorted(distinct(labels))
    if len(labels) >= 5 and len(classes) > (0.5 if guessed else 0.9) * len(labels):
        raise InputError(
            f"Its {len(labels):,} rows have {len(classes):,} different labels ({some(classes, 3)}), "
            f"so these are names or captions rather than classes. {STATE_LABELS}"
        )
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold() if len(name) > 1 else name].append(name)  # letters are classes in either case
    if settings.layout == "auto" and (alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]):
        raise InputError(
            f"{some(alike)} differ only in case. "
            "Spell them alike, or set data.layout explicitly to keep them as separate classes."
        )
    if len(classes) == 1:
        notes.append(
            f"All rows are of one class, {classes[0]}. That is enough to measure ingest, but not to train. "
            f"{STATE_LABELS}"
        )
    if "train" in splits and "val" in splits:
        trained, val = distinct(splits["train"]["label"]), splits["val"]["label"]
        untrained = sorted(distinct(val) - trained)
        if is_many(unseen := pc.sum(pc.is_in(val, pa.array(untrained, pa.string()))).as_py(), len(val)):
            raise InputError(
                f"{unseen:,} of the {len(val):,} validation rows are of classes that are not trained on: "
                f"train has {some(sorted(trained))}, and val has {some(untrained)}. {STATE_SPLITS}"
            )
        if untrained and all(map(str.isdecimal, classes)) and _is_shifted(trained, distinct(val)):
            raise InputError(
                "One of the train and val splits numbers its classes from 0, and the other from 1. Number them alike."
            )
        if untrained:
            notes.append(f"These classes have no rows in the train split: {some(untrained)}.")


def _is_shifted(*splits: set[str]) -> bool:
    lower, upper = sorted(sorted(map(int, names)) for names in splits)
    return lower[0] == 0 and [number + 1 for number in lower] == upper
