"""Keeps what is scored apart from what is trained on."""

import filecmp
import hashlib
from collections.abc import Iterable

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from nighttrain.ingest.sources.listing import real_files
from nighttrain.ingest.sources.names import composed, openable


def held_out(names: Iterable[str], labels: npt.NDArray[np.int32], share: float, seed: int) -> npt.NDArray[np.bool_]:
    """Goes by a hash of each row's name, so that no row moves when others come or go. A class keeps a training row."""
    digests = b"".join(hashlib.blake2b(f"{seed} {composed(name)}".encode(), digest_size=8).digest() for name in names)
    draws = np.frombuffer(digests, "<u8") / 2.0**64
    highest = np.zeros(labels.max() + 1)
    np.maximum.at(highest, labels, draws)
    spare = draws < highest[labels]
    held: npt.NDArray[np.bool_] = spare & (draws < share)
    if not held.any():  # in a very small set
        held[np.where(spare, draws, 1).argmin()] = True
    return held


def shared_with(train: pa.Table, rows: pa.Table) -> npt.NDArray[np.bool_]:
    """Marks the rows that are a training row, a link to one, or a local copy of one with the same name and class."""
    train_files, files = (row_names(real_files(table["path"].to_pylist()), table) for table in (train, rows))
    trained = dict(zip(train_files, train["label"].to_pylist(), strict=True))
    namesakes = {(file.rpartition("/")[2], label): file for file, label in trained.items()}

    def is_copy(file: str, label: int) -> bool:
        namesake = namesakes.get((file.rpartition("/")[2], label))
        try:
            return namesake is not None and filecmp.cmp(openable(file), openable(namesake), shallow=False)
        except OSError:
            return False

    labelled = zip(files, rows["label"].to_pylist(), strict=True)
    return np.array([file in trained or is_copy(file, label) for file, label in labelled], np.bool_)


def row_names(files: list[str], rows: pa.Table) -> list[str]:
    places = zip(files, rows["row_group"].to_pylist(), rows["offset"].to_pylist(), strict=True)
    return [file if group < 0 else f"{file} {group} {offset}" for file, group, offset in places]
