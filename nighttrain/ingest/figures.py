"""From the trainers' traces to figures."""

import statistics

import numpy as np

from nighttrain.ingest.ledger import Ledger
from nighttrain.ingest.trace import Trace
from nighttrain.record import Metric, Table

MS = 1000


def rows_per_s(ranks: list[Trace]) -> float:
    """Counted rows over the whole pass, from the common start until the last trainer is done."""
    seconds = max(trace.seconds for trace in ranks)
    return sum(trace.ledger.rows for trace in ranks) / seconds if seconds else 0.0


def upstream_rows_per_s(ranks: list[Trace], batch_size: int) -> float | None:
    """As Ray's benchmark has it: rank 0's timers without its first batch, and rows computed from its steps."""
    steps = ranks[0].steps
    seconds = float(steps["wait_s"][1:].sum() + steps["step_s"].sum())
    return len(steps) * batch_size * len(ranks) / seconds if len(steps) > 1 else None


def utilization(ranks: list[Trace]) -> float | None:
    """MLPerf Storage's: compute time over total time, the first step left out."""
    steps = np.concatenate([trace.steps[1:] for trace in ranks])
    return float(steps["step_s"].sum() / (steps["step_s"].sum() + steps["wait_s"].sum())) if len(steps) else None


def first_batch_s(ranks: list[Trace]) -> float:
    """Until every trainer has a batch."""
    return max((float(trace.steps["wait_s"][0]) for trace in ranks if len(trace.steps)), default=0.0)


def throughput_metrics(repeats: list[list[Trace]], batch_size: int, has_step: bool, loader: str) -> list[Metric]:
    totals = [Ledger.total(trace.ledger for trace in ranks) for ranks in repeats]
    rates = [rows_per_s(ranks) for ranks in repeats]
    waits = [_waits_ms(ranks) for ranks in repeats]
    median = statistics.median(rates)

    def metric(name: str, samples: list[float | None], unit: str, higher: bool = False, **labels: str) -> list[Metric]:
        known = [sample for sample in samples if sample is not None]
        better = "higher" if higher else "lower"
        return [Metric.median(f"ingest.{name}", known, unit, better, loader=loader, **labels)] if known else []  # type: ignore[arg-type]

    def percentile(share: int) -> list[float | None]:
        return [float(np.percentile(wait, share)) if len(wait) else None for wait in waits]

    def per_row_ms(seconds: str) -> list[float | None]:
        return [MS * getattr(total, seconds) / total.rows if total.rows else None for total in totals]

    return [
        *metric("rows_per_s", [*rates], "rows/s", higher=True),
        *metric("spread", [(max(rates) - min(rates)) / median if len(rates) > 1 and median else None], "ratio"),
        *metric("upstream_rows_per_s", [upstream_rows_per_s(ranks, batch_size) for ranks in repeats], "rows/s", True),
        *metric("rows", [total.rows for total in totals], "rows", higher=True),
        *metric("skipped_rows", [len(total.skipped) for total in totals], "rows"),
        *metric("first_batch_s", [first_batch_s(ranks) for ranks in repeats], "s"),
        *metric("accelerator_utilization", [utilization(ranks) for ranks in repeats if has_step], "ratio", True),
        *metric("wait_p50_ms", percentile(50), "ms"),
        *metric("wait_p99_ms", percentile(99), "ms"),
        *metric("wait_max_ms", percentile(100), "ms"),
        *metric("operator_ms_per_row", per_row_ms("read_s"), "ms", operator="read"),
        *metric("operator_ms_per_row", per_row_ms("decode_s"), "ms", operator="decode"),
    ]


def waits_by_rank(repeats: list[list[Trace]]) -> list[dict[str, float]]:
    figures = []
    for rank, traces in enumerate(zip(*repeats, strict=True)):
        waits = _waits_ms(list(traces))
        p50, p99, most = np.percentile(waits, [50, 99, 100]).tolist() if len(waits) else (0.0, 0.0, 0.0)
        rows = sum(trace.ledger.rows for trace in traces)
        figures.append({"rank": rank, "rows": rows, "p50_ms": p50, "p99_ms": p99, "max_ms": most})
    return figures


def waits_table(by_rank: list[dict[str, float]]) -> Table:
    rows = [
        [f"{rank['rank']}", f"{rank['rows']:,}", *(f"{rank[name]:.1f}" for name in ("p50_ms", "p99_ms", "max_ms"))]
        for rank in by_rank
    ]
    return Table(title="Wait per step", columns=["rank", "rows", "p50 ms", "p99 ms", "max ms"], rows=rows)


def _waits_ms(traces: list[Trace]) -> np.typing.NDArray[np.float64]:
    return np.concatenate([MS * trace.steps["wait_s"][1:] for trace in traces], dtype=np.float64)
