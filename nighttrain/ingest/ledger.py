"""Records what arrived, and proves by row id that every row came exactly once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nighttrain.errors import CheckError
from nighttrain.ingest.block import Block, Rows, Skipped
from nighttrain.ingest.sources.names import some
from nighttrain.ingest.sources.traffic import Traffic
from nighttrain.record import Check

EVERY_ROW_ONCE = "every row once"
FEW_UNREADABLE = "few unreadable files"


@dataclass
class Ledger:
    used: list[Rows] = field(default_factory=list)
    """The rows of each batch that reached the model."""
    skipped: list[Skipped] = field(default_factory=list)
    nodes: set[str] = field(default_factory=set)
    decoders: set[str] = field(default_factory=set)
    read_s: float = 0.0
    decode_s: float = 0.0
    traffic: Traffic = field(default_factory=Traffic)

    def watch(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            decoders = {block.decoder} - {""}
            self.add(Ledger([], block.skipped, set(block.nodes), decoders, block.read_s, block.decode_s, block.traffic))
            yield block

    def add(self, other: "Ledger") -> None:
        self.used += other.used
        self.skipped += other.skipped
        self.nodes |= other.nodes
        self.decoders |= other.decoders
        self.read_s += other.read_s
        self.decode_s += other.decode_s
        self.traffic.add(other.traffic)

    @classmethod
    def total(cls, ledgers: Iterable["Ledger"]) -> Self:
        total = cls()
        for ledger in ledgers:
            total.add(ledger)
        return total

    @property
    def rows(self) -> int:
        return sum(map(len, self.used))

    @property
    def unreadable(self) -> dict[str, str]:
        """The reason for each file's name."""
        return dict(sorted((row.name, row.reason) for row in self.skipped))

    def check_readable(self, rows: int, max_share: float) -> Check:
        """Of `rows` different rows. Many rows of a table may name the same missing file."""
        skipped = len({row.id for row in self.skipped})
        named = some(f"{name} ({reason})" for name, reason in self.unreadable.items())
        detail = f"{skipped:,} of {rows:,} rows were skipped, and data.max_unreadable allows {max_share * 100:g}%"
        return Check(
            name=FEW_UNREADABLE,
            passed=skipped / rows <= max_share and skipped < rows,
            detail=f"{detail}: {named}" if named else "none",
        )


def check_every_row_once(ledger: Ledger, due: Rows) -> Check:
    """A skipped row counts as accounted for: `Ledger.check_readable` judges those."""
    skipped = np.array([row[:2] for row in ledger.skipped], [("id", "i8"), ("epoch", "i8")])
    arrived, times = np.unique(np.concatenate([_keys(rows) for rows in [skipped, *ledger.used]]), return_counts=True)
    expected = _keys(due)
    faults = {
        "missing": np.setdiff1d(expected, arrived),
        "repeated": arrived[times > 1],
        "not asked for": np.setdiff1d(arrived, expected),
    }
    found = [
        f"{len(keys):,} {fault}, such as row {keys[0] & 0xFFFFFFFF} of epoch {keys[0] >> 32}"
        for fault, keys in faults.items()
        if len(keys)
    ]
    detail = "; ".join(found) or f"{len(expected):,} rows, checked by id"
    return Check(name=EVERY_ROW_ONCE, passed=not found, detail=detail)


def _keys(rows: Rows) -> NDArray[np.int64]:
    return np.asarray(rows["epoch"] << 32 | rows["id"], np.int64)


def require(check: Check) -> None:
    if not check.passed:
        raise CheckError(f"{check.name}: {check.detail}")


def worst(checks: Iterable[Check]) -> Check:
    """Of several runs of one check, the first that failed, or else the first."""
    return min(checks, key=lambda check: check.passed)
