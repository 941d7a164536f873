"""Names what limits the pipeline, from where each trainer's time went."""

from typing import Literal, NamedTuple

import numpy as np

from nighttrain.ingest.ledger import Ledger
from nighttrain.ingest.trace import Trace

Cause = Literal["reading", "decoding", "transfer", "trainer"]

WELL_FED = 0.9  # MLPerf Storage's pass mark for accelerator utilisation


class Bottleneck(NamedTuple):
    cause: Cause
    sentence: str


def find_bottleneck(repeats: list[list[Trace]], readers_per_decoder: float = 1) -> Bottleneck:
    # The least starved rank decides: when one trainer is slow, the others wait for it, and not for the loader.
    by_rank = [_shares(traces) for traces in zip(*repeats, strict=True) if any(len(trace.steps) for trace in traces)]
    making, transfer = min(by_rank, key=sum, default=(0.0, 0.0))
    if 1 - making - transfer >= WELL_FED:
        reason = f"data was there when it asked for {1 - making - transfer:.0%} of its time"
        return Bottleneck("trainer", f"The bottleneck is the trainer: {reason}.")

    waiting = f"trainers wait {making + transfer:.0%} of their time"
    if transfer > making:
        reason = f"{transfer / (making + transfer):.0%} of that for batches that are decoded but have not arrived"
        return Bottleneck("transfer", f"The bottleneck is transfer: {waiting}, {reason}.")

    ledger = Ledger.total(trace.ledger for ranks in repeats for trace in ranks)
    read_ms, decode_ms = (1000 * seconds / max(1, ledger.rows) for seconds in (ledger.read_s, ledger.decode_s))
    cause: Cause = "reading" if read_ms / readers_per_decoder > decode_ms else "decoding"
    reason = f"a row takes {read_ms:.2f} ms to read and {decode_ms:.2f} ms to decode"
    return Bottleneck(cause, f"The bottleneck is {cause}: {waiting}, and {reason}.")


def _shares(traces: tuple[Trace, ...]) -> tuple[float, float]:
    """The shares of one rank's time spent waiting for batches to be made, and to arrive."""
    steps = np.concatenate([trace.steps[1:] if len(trace.steps) > 1 else trace.steps for trace in traces])
    total = steps["wait_s"].sum() + steps["step_s"].sum()
    return float(steps["making_s"].sum() / total), float(steps["transfer_s"].sum() / total)
