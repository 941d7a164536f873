"""What one trainer experienced during one pass."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from nighttrain.ingest.batches import Batch, batches
from nighttrain.ingest.ledger import Ledger
from nighttrain.ingest.parcel import Parcel

STEP = np.dtype([(name, "f8") for name in ("rows", "ended_s", "wait_s", "starved_s", "step_s")])
"""`starved_s` is the part of `wait_s` before the batch had reached the trainer; the rest went on normalising it."""


@dataclass(frozen=True)
class Trace:
    started_at: float
    seconds: float
    """Until its last step had ended."""
    steps: NDArray[np.void]
    ledger: Ledger


def trace_pass(
    parcels: Iterable[Parcel], device: torch.device, batch_size: int, step: Callable[[Batch], None]
) -> Trace:
    ledger, steps = Ledger(), []
    started_at = time.time()
    began = asked = time.perf_counter()
    for batch in batches(ledger.watch(parcels), device, batch_size):
        given = time.perf_counter()
        step(batch)
        ended = time.perf_counter()
        ledger.used.append(batch.rows)
        wait, asked_at = given - asked, started_at + asked - began
        starved = min(max(batch.received_at - asked_at, 0), wait)
        steps.append((len(batch.rows), ended - began, wait, starved, ended - given))
        asked = ended
    return Trace(started_at, asked - began, np.array(steps, STEP), ledger)
