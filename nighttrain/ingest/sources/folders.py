"""Reads splits and classes from the names of folders."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

import pyarrow as pa

from nighttrain.common.text import count
from nighttrain.errors import InputError
from nighttrain.ingest.sources.index import FOLDERS, Part, rows_of_files
from nighttrain.ingest.sources.listing import Folder, Listing
from nighttrain.ingest.sources.names import SPLITS, class_name, found_in, some, split_mentioned, split_named
from nighttrain.ingest.sources.settings import SplitSettings
from nighttrain.ingest.sources.source import Source
from nighttrain.storage import Location

_BATCH = re.compile(r"(.*[\W_])?(shard|part|batch|chunk|fold|split|images|imgs|archive)[\W_]*\d+", re.IGNORECASE)
_CONTAINERS = frozenset({"data", "image", "images", "img", "imgs", "photos", "unknown", "unlabeled", "unlabelled"})
_NO_CLASS = re.compile(r"(?i)(jpeg)?images?|imgs?|data(set)?|docs|annotations|unlabell?ed|val(idation)?|test(ing)?")
_BY_OWN_FOLDER = "If each image's own folder is its class, set data.label_pattern='([^/]+)/[^/]+$'."

Split = dict[Folder, Folder]
"""For each folder of a split, the names in its path that do not name the split."""


def read_folders(listing: Listing, settings: SplitSettings) -> Part:
    notes = (
        [f"Skipped symbolic links to folders that are already in the data set: {some(listing.links)}."]
        if listing.links
        else []
    )
    if not settings.label_suffix and 2 * len(listing.with_suffix({"cls"})) > listing.image_count:
        settings = settings.model_copy(update={"label_suffix": "cls"})  # as WebDataset names them
    by_file = settings.label_pattern or settings.label_suffix
    if not by_file and (mangled := [name for name in listing.images.get((), []) if "\\" in name]):
        raise InputError(
            f"data.path: {listing.root} has backslashes in place of folders, as in {some(mangled, 1)}. "
            "Unpack the archive, which was made on Windows, with unzip or 7z; or set data.label_pattern."
        )
    rows, doubt = [], None
    known: set[str] = set()
    for split, folders in _by_split(listing, notes).items():
        level = _class_level(folders.values(), known)
        sizes = _sizes(listing, folders, level)
        # Images with no class folders are one class, unless they stand beside a split that has classes.
        classes = dict.fromkeys(folders, None if known else class_name(listing.root.name))
        # One small folder among loose images, of thumbnails say, is no class.
        if not by_file and (len(sizes) > 1 or 2 * sizes.total() > sum(len(listing.images[at]) for at in folders)):
            end = level + (settings.class_depth or 1)
            classes = {folder: class_name("/".join(names[level:end])) or None for folder, names in folders.items()}
            if not known and not settings.class_depth:
                doubt = _doubt(folders, level, sizes, notes)
            known |= set(map(class_name, sizes))
        for folder, label in classes.items():
            paths = listing.paths(folder)
            rows.append(rows_of_files(paths, [label] * len(paths), [split] * len(paths)))
    part = Part(FOLDERS, pa.concat_tables(rows).combine_chunks(), doubt=doubt, notes=notes)
    return part.with_column("label", labels_of_files(part.paths, listing.root, settings)) if by_file else part


def labels_of_files(paths: list[str], root: Location, settings: SplitSettings) -> list[str | None]:
    """From the file beside each image, from a pattern, or else from the folder that it lies in."""
    if settings.label_suffix:
        beside = [f"{path.rpartition('.')[0]}.{settings.label_suffix.lstrip('.')}" for path in paths]
        contents = Source(root.uri, root.endpoint).read(pa.table({"path": beside}))
        texts = [text.decode(errors="surrogateescape") if isinstance(text, bytes) else "" for text in contents]
        return [found_in(text, settings.label_pattern or "(?s)(.*)") for text in texts]
    names = [path.removeprefix(f"{root.uri}/") for path in paths]
    if settings.label_pattern:
        return [found_in(name, settings.label_pattern) for name in names]
    folders = ["/".join(name.split("/")[-1 - (settings.class_depth or 1) : -1]) for name in names]
    if all(not folder or _is_container(folder) for folder in set(folders)):
        return [class_name(root.name)] * len(paths)
    return [class_name(folder) or None for folder in folders]


def look_like_batches(names: Collection[str], beside_labels: bool = False) -> bool:
    """Such as part_1 and part_2; or, where other files may hold the labels, any that differ only in a number."""
    is_numbered = len({re.sub(r"\d+", "0", name) for name in names}) == 1
    return len(names) > 1 and (all(map(_BATCH.fullmatch, names)) or (beside_labels and is_numbered))


def _doubt(folders: Split, level: int, sizes: Counter[str], notes: list[str]) -> str | None:
    """Why the folders at this level may only wrap the classes, or stand beside them."""
    below = {names: [name for name in names[level + 1 :] if not _is_container(name)] for names in folders.values()}
    inner = {(names[level], deeper[0]) for names, deeper in below.items() if deeper}
    recurring = [name for name, count in Counter([*sizes, *(name for _, name in inner)]).items() if count > 1]
    are_takes = look_like_batches(recurring, beside_labels=True) and not look_like_batches(sizes, beside_labels=True)
    if (len(recurring) > 1 and not are_takes) or "masks" in recurring:
        return (
            f"{some(sorted(recurring))} appear more than once among these folders and their subfolders. "
            f"{_BY_OWN_FOLDER}"
        )
    if inner and all(len(top) == 1 and name.startswith(top) for top, name in inner):
        return f"they are the initials of the folders inside them. {_BY_OWN_FOLDER}"
    subfolders = Counter(top for top, _ in inner)
    for name, size in sizes.items():
        if len(sizes) > 1 and (_NO_CLASS.fullmatch(name) or (size > 0.9 * sizes.total() and subfolders[name] > 1)):
            return f"{some([name])} seems not to be a class. Give the folder that holds the class folders."
    if len(inner) > len(subfolders):
        notes.append("The class folders have subfolders. To make each subfolder a class, set data.class_depth=2.")
    return None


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
        left = sum(len(listing.images[folder]) for folder in outside)
        places = dict.fromkeys("/".join(folder[: level + 1]) or "the top folder" for folder in outside)
        notes.append(f"Left out {count(left, 'image')} outside the split folders, in {some(places)}.")
    return {split: folders for split, folders in splits.items() if folders}


def _split_folders(listing: Listing, level: int) -> dict[str, str]:
    """The split of each folder name at this level; nothing if `train` is a class here, beside `bus` and `car`."""
    inside: dict[str, set[Folder]] = defaultdict(set)
    for folder in listing.images:
        if len(folder) > level:
            inside[folder[level]].add(folder[level + 1 :])
    sizes = _sizes(listing, {folder: folder for folder in listing.images}, level)
    exact = {name: split for name in inside if (split := split_named(name))}
    loose = {name: split for name in inside if (split := split_mentioned(name)) and split not in exact.values()}
    split_of = exact | loose
    holds_most = 2 * sum(sizes[name] for name in split_of) >= listing.image_count
    if level and not holds_most:
        return {}
    several = len(set(split_of.values())) > 1
    others = inside.keys() - split_of.keys()
    if not others and (several or not loose):
        return split_of
    classes = {name for split in split_of if len(inside[split]) > 1 for name in inside[split]}
    # Beside a lone `train`, folders with subfolders of their own kind make it one group of classes among several.
    alike = all(len(inside[name]) == 1 or inside[name] & classes for name in others)
    return split_of if classes and (several or (alike and holds_most and "train" in split_of.values())) else {}


def _class_level(paths: Collection[Folder], known: set[str]) -> int:
    """The first level at which folders differ, or bear the name of a known class. With none, one below them all."""
    levels = [{class_name(path[at]) for path in paths if len(path) > at} for at in range(max(map(len, paths)))]
    for level, names in enumerate(levels):
        if len(names) > 1 or names & known:
            return level
    telling = [level for level, names in enumerate(levels) if not any(map(_is_container, names))]
    return telling[-1] if telling else len(levels)


def _is_container(name: str) -> bool:
    return name.lower() in _CONTAINERS or split_mentioned(name) is not None


def _sizes(listing: Listing, folders: Split, level: int) -> Counter[str]:
    """How many images lie under each name at this level."""
    sizes: Counter[str] = Counter()
    for folder, names in folders.items():
        sizes.update(dict.fromkeys(names[level : level + 1], len(listing.images[folder])))
    return sizes
