"""Reads splits and classes from the names of folders."""

from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa

from nighttrain.ingest.sources.index import Rows, class_name
from nighttrain.ingest.sources.listing import Folder, Listing
from nighttrain.ingest.sources.names import SPLITS, counted, some, split_mentioned, split_named, storable

_CONTAINERS = frozenset({"data", "image", "images", "img", "imgs", "photos", "unknown", "unlabeled", "unlabelled"})

Split = dict[Folder, Folder]
"""For each folder of a split, the names in its path that do not name the split."""


def rows_in_folders(listing: Listing, class_depth: int | None, notes: list[str]) -> list[Rows]:
    splits = _by_split(listing, notes)
    found, known = [], set[str]()
    for split, folders in splits.items():
        level = _class_level(folders.values(), known)
        labels: dict[Folder, str | None]
        if level is None or not _mostly_deeper(listing, folders, level):
            # Images with no class folders are one class, unless they stand beside a split that has classes.
            labels = dict.fromkeys(folders, None if known else class_name(listing.root.name))
        else:
            end = level + (class_depth or 1)
            labels = {folder: class_name("/".join(names[level:end])) or None for folder, names in folders.items()}
            if not known:
                notes += _notes_on_levels(folders.values(), level, class_depth)
            known |= {class_name(names[level]) for names in folders.values() if len(names) > level}
        found += [_rows(listing, split, folder, label) for folder, label in labels.items()]
    return found


def _rows(listing: Listing, split: str, folder: Folder, label: str | None) -> Rows:
    prefix = "/".join((listing.root.uri.rstrip("/"), *folder, ""))
    paths = pa.array([storable(prefix + name) for name in listing.images[folder]], pa.string())
    return Rows(split, paths, pa.repeat(pa.scalar(label, pa.string()), len(paths)))


def _by_split(listing: Listing, notes: list[str]) -> dict[str, Split]:
    for level in range(max(map(len, listing.images))):
        if split_of := _split_folders(listing, level):
            break
    else:
        return {"train": {folder: folder for folder in listing.images}}

    splits: dict[str, Split] = {split: {} for split in SPLITS}
    outside = []
    for folder in listing.images:
        if len(folder) > level and folder[level] in split_of:
            splits[split_of[folder[level]]][folder] = folder[:level] + folder[level + 1 :]
        else:
            outside.append(folder)
    if outside:
        count = sum(len(listing.images[folder]) for folder in outside)
        places = dict.fromkeys("/".join(folder[: level + 1]) or "the top folder" for folder in outside)
        notes.append(f"Left out {counted(count, 'image')} outside the split folders, in {some(places)}.")
    for split in SPLITS:
        if len(merged := [name for name in split_of if split_of[name] == split]) > 1:
            notes.append(f"The folders {some(merged)} together are the {split} split.")
    return {split: folders for split, folders in splits.items() if folders}


def _split_folders(listing: Listing, level: int) -> dict[str, str]:
    """The split of each folder name at this level; nothing if `train` is a class here, beside `bus` and `car`."""
    inside: dict[str, set[Folder]] = defaultdict(set)
    sizes: dict[str, int] = defaultdict(int)
    for folder, images in listing.images.items():
        if len(folder) > level:
            inside[folder[level]].add(folder[level + 1 :])
            sizes[folder[level]] += len(images)
    exact = {name: split for name in inside if (split := split_named(name))}
    loose = {name: split for name in inside if (split := split_mentioned(name)) and split not in exact.values()}
    split_of = exact | loose
    if level and 2 * sum(sizes[name] for name in split_of) < listing.image_count:
        return {}
    several = len(set(split_of.values())) > 1
    others = inside.keys() - split_of.keys()
    if not others and (several or not loose):
        return split_of
    classes = {name for split in split_of if len(inside[split]) > 1 for name in inside[split]}
    # Beside a lone `train`, folders with subfolders of their own kind make it one group of classes among several.
    alike = all(len(inside[name]) == 1 or inside[name] & classes for name in others)
    holds_most = 2 * sum(sizes[name] for name in split_of) >= listing.image_count
    return split_of if classes and (several or (alike and holds_most and "train" in split_of.values())) else {}


def _class_level(paths: Collection[Folder], known: set[str]) -> int | None:
    """The first level at which folders differ, or bear the name of a class from an earlier split."""
    levels = [{class_name(path[at]) for path in paths if len(path) > at} for at in range(max(map(len, paths)))]
    for level, names in enumerate(levels):
        if len(names) > 1 or names & known:
            return level
    telling = [level for level, names in enumerate(levels) if not any(map(_is_container, names))]
    return telling[-1] if telling else None


def _is_container(name: str) -> bool:
    return name.lower() in _CONTAINERS or split_mentioned(name) is not None


def _mostly_deeper(listing: Listing, folders: Split, level: int) -> bool:
    """False for loose images that merely have one small folder, of thumbnails say, among them."""
    deeper = [folder for folder, names in folders.items() if len(names) > level]
    if len({folders[folder][level] for folder in deeper}) > 1:
        return True
    return 2 * sum(len(listing.images[at]) for at in deeper) > sum(len(listing.images[at]) for at in folders)


def _notes_on_levels(paths: Collection[Folder], level: int, class_depth: int | None) -> list[str]:
    notes = []
    deep = [path for path in paths if len(path) > level]
    if level:
        notes.append(f"The class folders are those inside {some(['/'.join(deep[0][:level])])}.")
    subfolders: dict[str, set[str]] = defaultdict(set)
    for path in deep:
        subfolders[path[level]].update(path[level + 1 : level + 2])
    nested = [path for path in deep if len(path) > level + 1 and len(subfolders[path[level]]) > 1]
    if nested and class_depth is None:
        outer, inner = map(class_name, nested[0][level : level + 2])
        notes.append(
            f"Class folders hold further folders: images in {outer}/{inner} count as {outer}. "
            "Set data.class_depth=2 to make a class of each inner folder."
        )
    return notes
