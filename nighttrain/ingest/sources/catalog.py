"""What a data set holds: its classes, and an index of the rows of each split."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nighttrain.errors import InputError
from nighttrain.ingest.sources.index import UNLABELLED
from nighttrain.ingest.sources.source import Source
from nighttrain.storage import Location

FORMAT_VERSION = 1
_MANIFEST = "catalog.json"


@dataclass(frozen=True)
class Catalog:
    path: str
    layout: str
    classes: list[str]
    """The one label map: in every split, a row's label is an index into this."""
    splits: dict[str, pa.Table]
    """Always train; val and test if the data has them. A row's id is its position in its table."""
    source: Source
    notes: list[str] = field(default_factory=list)
    generated: bool = False

    def with_validation(self, share: float, seed: int) -> Self:
        """This catalog if it has a val split; else one whose val is the labelled test split, or a hold-out."""
        if "val" in self.splits:
            return self
        train, test = self.splits["train"], self.splits.get("test")
        if test is not None and test["label"][0].as_py() != UNLABELLED:
            splits = {"train": train, "val": test}
            note = "There is no validation split, so the test split is used for validation."
        else:
            if train.num_rows < 2:
                raise InputError(f"{self.path} has one row, too few to hold any out for validation: add more images.")
            held = _held_out(train["label"].to_numpy(), share, seed)
            splits = {"train": train.filter(~held), "val": train.filter(held)}
            if test is not None:
                splits["test"] = test
            note = (
                f"There is no validation split, so {held.sum():,} of {train.num_rows:,} training rows are held out "
                f"({share * 100:g}% of each class, seed {seed})."
            )
        return dataclasses.replace(self, splits=splits, notes=[*self.notes, note])

    def describe(self) -> dict[str, Any]:
        return {
            "path": "generated" if self.generated else self.path,
            "layout": self.layout,
            "classes": self.classes,
            "rows": {split: table.num_rows for split, table in self.splits.items()},
            "notes": self.notes,
            "fingerprint": self._fingerprint(),
        }

    def save(self, location: Location) -> None:
        for split, table in self.splits.items():
            buffer = pa.BufferOutputStream()
            pq.write_table(table, buffer, compression="zstd")
            (location / f"{split}.parquet").write_bytes(buffer.getvalue().to_pybytes())
        manifest = {
            "format_version": FORMAT_VERSION,
            "path": self.path,
            "layout": self.layout,
            "classes": self.classes,
            "splits": list(self.splits),
            "source": dataclasses.asdict(self.source),
            "notes": self.notes,
            "generated": self.generated,
        }
        # Written last, so that a catalog with a manifest is whole.
        (location / _MANIFEST).write_bytes(json.dumps(manifest, indent=1).encode())

    @classmethod
    def load(cls, location: Location) -> Self:
        """Raises FileNotFoundError unless a whole catalog was saved there."""
        manifest = json.loads((location / _MANIFEST).read_bytes())
        if (version := manifest.pop("format_version", None)) != FORMAT_VERSION:
            raise InputError(
                f"{location} holds a catalog of format {version}, and this nighttrain reads format {FORMAT_VERSION}: "
                "use the version of nighttrain that wrote it."
            )
        splits = {
            split: pq.ParquetFile(pa.BufferReader((location / f"{split}.parquet").read_bytes())).read()
            for split in manifest["splits"]
        }
        return cls(**manifest | {"splits": splits, "source": Source(**manifest["source"])})

    def _fingerprint(self) -> str:
        """Changes with the classes, or any row's name, label or place; not with where the data set lies."""
        digest = hashlib.sha256(json.dumps(self.classes).encode())
        root = self.source.root.rstrip("/") + "/"
        for split, table in self.splits.items():
            digest.update(f"{split} {table.num_rows}".encode())
            for paths in table["path"].chunks:
                names = pc.if_else(pc.starts_with(paths, root), pc.utf8_slice_codeunits(paths, len(root)), paths)
                digest.update("".join(f"{name}\n" for name in names.to_pylist()).encode())
            for column in ("label", "row_group", "offset"):
                digest.update(table[column].to_numpy().astype("<i4").tobytes())
        return digest.hexdigest()[:16]


def _held_out(labels: npt.NDArray[np.int32], share: float, seed: int) -> npt.NDArray[np.bool_]:
    """Marks `share` of each class: at least one of its rows, but never its last."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    held = np.zeros(len(labels), np.bool_)
    for rows in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
        held[rows[: min(max(1, round(share * len(rows))), len(rows) - 1)]] = True
    if not held.any():  # every class has a single row
        held[shuffled[0]] = True
    return held
