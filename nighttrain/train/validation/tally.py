"""The account of a checkpoint's scoring."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from nighttrain.cluster.gpus import Gpu
from nighttrain.cluster.jobs.failures import Failed
from nighttrain.cluster.jobs.nodes import nodes_by_group
from nighttrain.errors import CheckError
from nighttrain.ingest.block import Rows
from nighttrain.ingest.ledger import Ledger, check_every_row_once, require
from nighttrain.record import Failure
from nighttrain.train.checkpoints.manifest import Validation
from nighttrain.train.job import Job
from nighttrain.train.workloads.base import Workload


@dataclass
class Tally:
    ledger: Ledger = field(default_factory=Ledger)
    sums: Counter[str] = field(default_factory=Counter)
    gpus: set[tuple[str, Gpu]] = field(default_factory=set)

    @classmethod
    def total(cls, outcomes: Iterable["Tally | Failure"]) -> Self:
        """Raises the first failure."""
        total = cls()
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                raise Failed(outcome)
            total.ledger.add(outcome.ledger)
            total.sums.update(outcome.sums)
            total.gpus |= outcome.gpus
        return total


def judge(job: Job, workload: Workload, validation: Validation, tally: Tally, due: Rows) -> None:
    """Fills in `validation`, or raises if a row was lost or the scores are not numbers."""
    ledger = tally.ledger
    validation.nodes = nodes_by_group(job.context.layout, ledger.nodes)
    validation.rows, validation.gpus = ledger.rows, sorted(tally.gpus, key=str)
    judge_unreadable(job, validation, ledger, due)
    require(check_every_row_once(ledger, due))
    for name, value in tally.sums.items():
        if not math.isfinite(value):
            raise CheckError(f"the validation {name} is {value}")
    validation.metrics = workload.scores(tally.sums, ledger.rows)


def judge_unreadable(job: Job, validation: Validation, ledger: Ledger, due: Rows) -> None:
    validation.unreadable = ledger.unreadable
    require(ledger.check_readable(len(due), job.data.max_unreadable))
