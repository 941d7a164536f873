"""What one trainer experienced during one pass."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from nighttrain.ingest.batches import Batch, batches
from nighttrain.ingest.block import Block
from nighttrain.ingest.ledger import Ledger

STEP = np.dtype([(name, "f8") for name in ("rows", "ended_s", "wait_s", "starved_s", "step_s")])
"""`starved_s` is the part of `wait_s` before the batch had reached the trainer; the rest went on normalising it."""


@dataclass(frozen=True)
class Trace:
    started_at: float
    seconds: float
    """Until its last step had ended."""
    steps: NDArray[np.void]
    ledger: Ledger


def trace_pass(blocks: Iterable[Block], device: torch.device, batch_size: int, step: Callable[[Batch], None]) -> Trace:
    ledger, steps = Ledger(), []
    started_at = time.time()
    began = asked = time.perf_counter()
    for batch in batches(ledger.watch(blocks), device, batch_size):
        given = time.perf_counter()
        step(batch)
        ended = time.perf_counter()
        ledger.used.append(batch.rows)
        wait, asked_at = given - asked, started_at + asked - began
        starved = min(max(batch.received_at - asked_at, 0), wait)
        steps.append((len(batch.rows), ended - began, wait, starved, ended - given))
        asked = ended
    return Trace(started_at, asked - began, np.array(steps, STEP), ledger)


def total_ledger(*passes: list[Trace]) -> Ledger:
    return Ledger.total(trace.ledger for ranks in passes for trace in ranks)


def in_lockstep(ranks: list[Trace]) -> list[Trace]:
    """For trainers that all-reduce: while one waits for its batch the others wait too, although inside their step."""
    longest = np.zeros(max(len(trace.steps) for trace in ranks), STEP)
    for trace in ranks:
        for name in ("wait_s", "starved_s"):
            so_far = longest[name][: len(trace.steps)]
            np.maximum(so_far, trace.steps[name], out=so_far)

    def as_felt(own: NDArray[np.void]) -> NDArray[np.void]:
        steps, whole_s = own.copy(), own["wait_s"] + own["step_s"]
        for name in ("wait_s", "starved_s"):
            steps[name] = np.minimum(longest[name][: len(own)], whole_s)
        steps["step_s"] = whole_s - steps["wait_s"]
        return steps

    return [replace(trace, steps=as_felt(trace.steps)) for trace in ranks]
