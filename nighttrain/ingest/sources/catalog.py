"""What a data set holds: its classes, and an index of the rows of each split."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from nighttrain.errors import InputError
from nighttrain.ingest.sources.holdout import held_out, overlaps
from nighttrain.ingest.sources.sense import STATE_SPLITS, is_many
from nighttrain.ingest.sources.source import Source
from nighttrain.ingest.sources.tar_shards import Shard
from nighttrain.storage import Location

_MANIFEST = "catalog.json"


@dataclass(frozen=True)
class Catalog:
    path: str
    layout: str
    classes: list[str]
    """The one label map: in every split, a row's label is an index into this."""
    splits: dict[str, pa.Table]
    """Those of train, val and test that the data has. A row's id is its position in its table."""
    source: Source
    notes: list[str] = field(default_factory=list)
    generated: bool = False
    held_out: bool = False
    pending: list[Shard] = field(default_factory=list)
    """Shards that have yet to be indexed. While there are any, the classes and the rows are only a sample."""

    def with_validation(self, share: float, seed: int) -> Self:
        """This catalog with a val split that shares no row with train: its own, or else a hold-out."""
        splits, notes = dict(self.splits), list(self.notes)
        for split, shared in overlaps(self.source, self.splits).items():
            overlap = f"{shared.sum():,} of the {len(shared):,} images of the {split} split are in the train split too"
            if is_many(shared.sum(), len(shared)):
                raise InputError(f"data.path: in {self.path}, {overlap}. Remove them from one split. {STATE_SPLITS}")
            splits[split] = splits[split].filter(~shared)
            notes.append(f"{overlap}, and are not scored.")
        if "val" not in splits:
            if len(train := splits.get("train", [])) < 2:
                raise InputError(f"{self.path} has too few training rows to hold any out. {STATE_SPLITS}")
            held = held_out(self.source, train, share, seed)
            splits |= {"train": train.filter(~held), "val": train.filter(held)}
            notes.append(f"With no validation split, {held.sum():,} of {len(train):,} training rows are held out.")
        return dataclasses.replace(self, splits=splits, notes=notes, held_out=self.held_out or "val" not in self.splits)

    def describe(self) -> dict[str, Any]:
        if self.pending:
            return {"path": self.path, "layout": self.layout}
        return {
            "path": "generated" if self.generated else self.path,
            "layout": self.layout,
            "classes": self.classes,
            "rows": {split: table.num_rows for split, table in self.splits.items()},
            "notes": self.notes,
            "held_out": self.held_out,
            "fingerprint": self._fingerprint(),
        }

    def save(self, location: Location) -> None:
        for split, table in self.splits.items():
            buffer = pa.BufferOutputStream()
            pq.write_table(table, buffer, compression="zstd")
            (location / f"{split}.parquet").write_bytes(buffer.getvalue().to_pybytes())
        manifest = vars(self) | {"splits": list(self.splits)}
        # Written last, so that a catalog with a manifest is whole.
        (location / _MANIFEST).write_bytes(json.dumps(manifest, indent=1, default=dataclasses.asdict).encode())

    @classmethod
    def load(cls, location: Location) -> Self:
        """Only the jobs of the attempt that saved it do, so its format may change freely."""
        manifest = json.loads((location / _MANIFEST).read_bytes())
        splits = {
            split: pq.ParquetFile(pa.BufferReader((location / f"{split}.parquet").read_bytes())).read()
            for split in manifest["splits"]
        }
        return cls(**manifest | {"splits": splits, "source": Source(**manifest["source"])})

    def _fingerprint(self) -> str:
        """Changes with the classes, or any row's name, label or place; not with where the data set lies."""
        digest = hashlib.sha256(json.dumps(self.classes).encode())
        for split, table in self.splits.items():
            digest.update(f"{split} {table.num_rows}".encode())
            digest.update("".join(f"{name}\n" for name in self.source.relative_paths(table)).encode())
            for column in ("label", "row_group", "offset"):
                digest.update(table[column].to_numpy().astype("<i4").tobytes())
        return digest.hexdigest()[:16]
