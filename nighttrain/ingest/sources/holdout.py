"""Keeps what is scored apart from what is trained on."""

import filecmp
import hashlib
import itertools

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from nighttrain.ingest.sources.listing import real_files
from nighttrain.ingest.sources.names import composed, openable
from nighttrain.ingest.sources.source import Source

_COMPARED_BYTES = 1 << 30
_BYTES_TO_OPEN = 32 << 10  # what a file costs beyond its size


def held_out(source: Source, rows: pa.Table, share: float, seed: int) -> npt.NDArray[np.bool_]:
    """Goes by a hash of each row's name, so that no row moves when others come or go. A class keeps a training row."""
    names, labels = _row_names(source.relative_paths(rows), rows), rows["label"].to_numpy()
    originals: dict[object, str] = {}
    for position, digest in enumerate(contents(source, rows)):  # copies go where their original goes
        names[position] = originals.setdefault(digest, names[position])
    digests = b"".join(hashlib.blake2b(f"{seed} {composed(name)}".encode(), digest_size=8).digest() for name in names)
    draws = np.frombuffer(digests, "<u8") / 2.0**64
    highest = np.zeros(labels.max() + 1)
    np.maximum.at(highest, labels, draws)
    spare = draws < highest[labels]
    held: npt.NDArray[np.bool_] = spare & (draws < share)
    if not held.any():  # in a very small set
        held = draws == (draws[spare] if spare.any() else draws).min()
    return held


def contents(source: Source, rows: pa.Table) -> list[object]:
    """A digest of each of the first images: reading them all would take as long as an epoch."""
    digests, budget = [], _COMPARED_BYTES // 8 if source.root.startswith("s3://") else _COMPARED_BYTES
    for image in source.read(rows):
        digests.append(hashlib.sha256(image).digest() if isinstance(image, bytes) else object())
        budget -= (len(image) if isinstance(image, bytes) else 0) + (
            0 if source.is_sequential or source.shards else _BYTES_TO_OPEN
        )
        if budget < 0:
            break
    # Speed is often measured on one picture for each class, repeated. Those are stand-ins, and not copies.
    return [] if len(set(digests)) <= len(rows["label"][: len(digests)].unique()) < len(digests) else digests


def overlaps(source: Source, splits: dict[str, pa.Table]) -> dict[str, npt.NDArray[np.bool_]]:
    """For each split that has any, which of its rows are a training row, a link to one, or a copy of one."""
    if "train" not in splits or len(splits) == 1:
        return {}
    trained = _files_and_labels(splits["train"])
    seen = {file for file, _ in trained} | set(contents(source, splits["train"]))
    namesakes = {(file.rpartition("/")[2], label): file for file, label in trained}

    def is_copy(file: str, label: int) -> bool:
        """Of a local file with the same name and class, which is found however large the set is."""
        namesake = namesakes.get((file.rpartition("/")[2], label))
        try:
            return namesake is not None and filecmp.cmp(openable(file), openable(namesake), shallow=False)
        except OSError:  # on S3, inside Parquet, or missing
            return False

    def shared(rows: pa.Table) -> npt.NDArray[np.bool_]:
        both = itertools.zip_longest(_files_and_labels(rows), contents(source, rows))
        return np.array([digest in seen or file in seen or is_copy(file, label) for (file, label), digest in both])

    return {split: marks for split, rows in splits.items() if split != "train" and (marks := shared(rows)).any()}


def _files_and_labels(rows: pa.Table) -> list[tuple[str, int]]:
    return list(zip(_row_names(real_files(rows["path"].to_pylist()), rows), rows["label"].to_pylist(), strict=True))


def _row_names(files: list[str], rows: pa.Table) -> list[str]:
    places = zip(files, rows["row_group"].to_pylist(), rows["offset"].to_pylist(), strict=True)
    return [file if offset < 0 else f"{file} {group} {offset}" for file, group, offset in places]
