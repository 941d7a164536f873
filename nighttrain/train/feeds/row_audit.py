"""Proves, before each checkpoint, that the steps up to it had the right rows. A resumed run can then rely on it."""

import numpy as np

from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.ingest.block import ROW, Rows, Skipped
from nighttrain.ingest.ledger import EVERY_ROW_ONCE, Ledger, check_every_row_once, require
from nighttrain.record import Check


class RowAudit:
    def __init__(self, size: int, max_unreadable: float, trainer: Trainer, skipped_before: list[Skipped]) -> None:
        self.size, self._max_unreadable, self._trainer = size, max_unreadable, trainer
        self._due: list[Rows] = [np.empty(0, ROW)]
        self.ledger = Ledger()
        """This rank's, since the last `verify`. The loader runs ahead, so it may skip rows of later steps."""
        self.rows = 0
        self.nodes: set[str] = set()
        self._skipped = {row.id: row for row in skipped_before}

    @property
    def unreadable_rows(self) -> list[int]:
        return sorted(self._skipped)

    @property
    def unreadable(self) -> dict[str, str]:
        return Ledger(skipped=list(self._skipped.values())).unreadable

    def expect(self, rows: Rows) -> None:
        self._due.append(rows[np.argsort(rows["step"], kind="stable")])

    def verify(self, step: int) -> None:
        """Every rank calls this together. Raises CheckError for a wrong row, or too many unreadable ones."""
        skipped = [row for row in self.ledger.skipped if row.step <= step]
        total = Ledger.total(self._trainer.gather(Ledger(self.ledger.used, skipped, set(self.ledger.nodes))))
        del self.ledger.used[:], self.ledger.skipped[: len(skipped)]
        expected = np.concatenate(self._due)
        due, *self._due = np.split(expected, [np.searchsorted(expected["step"], step, side="right")])
        self.rows += total.rows
        self.nodes |= total.nodes
        self._skipped |= {row.id: row for row in total.skipped}
        require(check_every_row_once(total, due))
        require(self.check_readable())

    def checks(self, step: int) -> list[Check]:
        """What `verify` has shown up to `step`."""
        return [
            Check(name=EVERY_ROW_ONCE, passed=True, detail=f"in all {step:,} steps, checked by id"),
            self.check_readable(),
        ]

    def check_readable(self) -> Check:
        return Ledger(skipped=list(self._skipped.values())).check_readable(self.size, self._max_unreadable)
