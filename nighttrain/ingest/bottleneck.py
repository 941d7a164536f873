"""Names what limits the pipeline: the part of it that is always busy while the others wait."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nighttrain.ingest.trace import Trace, total_ledger

Cause = Literal["reading", "throttling", "decoding", "transfer", "trainer", "loader"]

WELL_FED = 0.9  # MLPerf Storage's pass mark for accelerator utilisation
BUSY = 0.5
THROTTLED = 1 / 3  # of the time that requests take


class Bottleneck(NamedTuple):
    cause: Cause
    sentence: str


def find_bottleneck(repeats: list[list[Trace]], slots: float | None, readers: int | None = None) -> Bottleneck:
    """`slots` tasks could decode at once. They also read, unless `readers` tasks did that apart.

    Without `slots`, the pipeline is the user's, into which we cannot see.
    """
    # The least starved rank decides: when one trainer is slow, the others wait for it, and not for the loader.
    starved = min((_starved_share(traces) for traces in zip(*repeats, strict=True)), default=0.0)
    if 1 - starved >= WELL_FED:
        return Bottleneck("trainer", f"The bottleneck is the trainer: its data is ready {1 - starved:.0%} of the time.")

    waiting = f"trainers wait {starved:.0%} of the time"
    if slots is None:
        return Bottleneck("loader", f"The bottleneck is your loader: {waiting}.")
    ledger = total_ledger(*repeats)
    seconds = sum(max(trace.seconds for trace in ranks) for ranks in repeats)
    reading, decoding = ledger.read_s / (readers or slots) / seconds, ledger.decode_s / slots / seconds
    busy = max(reading, decoding) if readers else reading + decoding
    if busy < BUSY:
        reason = f"although data tasks are busy only {busy:.0%} of the time, so rows are delayed in transit"
        return Bottleneck("transfer", f"The bottleneck is transfer: {waiting}, {reason}.")

    cause: Cause = "reading" if reading > decoding else "decoding"
    if cause == "reading" and (traffic := ledger.traffic).throttled_s > THROTTLED * traffic.request_s:
        reason = f"S3 answered {traffic.throttled / traffic.requests:.0%} of the requests with SlowDown"
        return Bottleneck("throttling", f"The bottleneck is throttling: {waiting}, and {reason}.")
    read_ms, decode_ms = (1000 * spent / max(1, ledger.rows) for spent in (ledger.read_s, ledger.decode_s))
    reason = f"a row takes {read_ms:.2f} ms to read and {decode_ms:.2f} ms to decode"
    return Bottleneck(cause, f"The bottleneck is {cause}: {waiting}, and {reason}.")


def _starved_share(traces: tuple[Trace, ...]) -> float:
    steps = np.concatenate([_steady_steps(trace) for trace in traces])
    return float(steps["starved_s"].sum() / (steps["wait_s"].sum() + steps["step_s"].sum())) if len(steps) else 1.0


def _steady_steps(trace: Trace) -> NDArray[np.void]:
    """The first wait is the pipeline filling, unless it is so long that most rows were loaded during it."""
    return trace.steps[1:] if trace.steps["wait_s"][:1].sum() < trace.seconds / 2 else trace.steps
