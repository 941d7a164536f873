"""From the trainers' traces to figures."""

import statistics
from collections.abc import Sequence

import numpy as np

from nighttrain.common.settings import is_users
from nighttrain.ingest.sources.traffic import Traffic
from nighttrain.ingest.trace import Trace, total_ledger
from nighttrain.record import Better, Metric, Role, Table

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
    totals = [total_ledger(ranks) for ranks in repeats]
    rates = [rows_per_s(ranks) for ranks in repeats]
    waits = [_waits_ms(ranks) for ranks in repeats]
    median = statistics.median(rates)
    spread = (max(rates) - min(rates)) / median if len(rates) > 1 and median else None
    metrics = []

    def add(name: str, role: Role, unit: str, better: Better, samples: Sequence[float | None], **labels: str) -> None:
        if known := [sample for sample in samples if sample is not None]:
            metrics.append(Metric.median(name, known, unit, better, loader=loader, **labels))
            metrics[-1].role = role

    upstream_rates = [upstream_rows_per_s(ranks, batch_size) for ranks in repeats]
    add("ingest.rows_per_s", "headline", "rows/s", "higher", rates)
    add("ingest.spread", "detail", "ratio", "lower", [spread])
    add("ingest.upstream_rows_per_s", "derived", "rows/s", "higher", upstream_rates)
    add("ingest.rows", "derived", "rows", "higher", [total.rows for total in totals])
    add("ingest.skipped_rows", "watched", "rows", "lower", [len(total.skipped) for total in totals])
    add("ingest.first_batch_s", "watched", "s", "lower", [first_batch_s(ranks) for ranks in repeats])
    if has_step:
        add("ingest.accelerator_utilization", "watched", "ratio", "higher", [utilization(ranks) for ranks in repeats])
    for name, share in (("ingest.wait_p50_ms", 50), ("ingest.wait_p99_ms", 99), ("ingest.wait_max_ms", 100)):
        add(name, "detail", "ms", "lower", [float(np.percentile(wait, share)) for wait in waits if len(wait)])
    read_ms = [MS * total.read_s / total.rows for total in totals if total.rows and not is_users(loader)]
    decode_ms = [MS * total.decode_s / total.rows for total in totals if total.rows and not is_users(loader)]
    add("ingest.operator_ms_per_row", "part", "ms", "lower", read_ms, operator="read")
    add("ingest.operator_ms_per_row", "part", "ms", "lower", decode_ms, operator="decode")
    traffic = [total.traffic for total in totals if total.traffic.latencies_s]
    add("ingest.requests", "detail", "requests", "lower", [one.requests for one in traffic])
    add("ingest.request_retries", "detail", "requests", "lower", [one.retries for one in traffic])
    add("ingest.fetched_mb", "detail", "MB", "lower", [one.bytes / 1e6 for one in traffic])
    for name, share in (("ingest.request_p50_ms", 50), ("ingest.request_p99_ms", 99)):
        add(name, "part", "ms", "lower", [MS * float(np.percentile(one.latencies_s, share)) for one in traffic])
    return metrics


def traffic_note(traffic: Traffic) -> list[str]:
    if not traffic.latencies_s:
        return []
    p50, p99 = MS * np.percentile(traffic.latencies_s, [50, 99])
    retries = f"{traffic.retries:,} were retried, {traffic.throttled:,} of them after a SlowDown"
    return [
        f"The timed passes made {traffic.requests:,} requests to S3 for {traffic.bytes / 1e6:,.0f} MB. The first byte "
        f"took {p50:,.0f} ms (p99: {p99:,.0f} ms), and {retries if traffic.retries else 'none was retried'}."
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
