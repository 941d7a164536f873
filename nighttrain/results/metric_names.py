"""The metrics of the built-in stages, so that a limit on a misspelt one is refused."""

import difflib
from collections.abc import Collection, Iterable

from nighttrain.errors import InputError
from nighttrain.results.settings import AlertSettings

MEASURED_BY = {
    "ingest": """
        ingest.rows_per_s ingest.upstream_rows_per_s ingest.rows ingest.skipped_rows ingest.spread
        ingest.first_batch_s ingest.cold_first_batch_s ingest.accelerator_utilization ingest.operator_ms_per_row
        ingest.wait_p50_ms ingest.wait_p99_ms ingest.wait_max_ms ingest.object_store_peak_mb ingest.spilled_mb
        cluster.peak_data_nodes cluster.initial_data_nodes cluster.data_node_seconds cluster.fixed_data_node_seconds
        cluster.first_data_node_s cluster.last_data_node_s
    """,
    "sizing": "sizing.rows_per_s_of_one_node sizing.prediction_error sizing.data_nodes",
    "train": """
        train.rows_per_s train.loss train.step_s train.final_wait_s train.total_s
        checkpoint.blocked_s checkpoint.durable_s checkpoint.step_slowdown validation.blocked_s
    """,
    "validate": "validation.accuracy validation.loss validation.duration_s",
    "sendrecv": "sendrecv.latency_us sendrecv.latency_p99_us sendrecv.bandwidth_gb_s",
    "signal": "signal.latency_us signal.latency_p99_us",
}
STAGE_OF = {metric: stage for stage, metrics in MEASURED_BY.items() for metric in metrics.split()}
OCCASIONAL = (
    *("ingest.spread", "ingest.object_store_peak_mb", "ingest.spilled_mb", "train.step_s", "checkpoint.step_slowdown"),
    *("cluster.first_data_node_s", "cluster.last_data_node_s"),
)
"""A sound run may have no reading of these."""


def likely_stage(metric: str) -> str | None:
    """The built-in stage that an unknown name points to, by its prefix or else by its spelling."""
    by_prefix = {name.partition(".")[0]: stage for name, stage in STAGE_OF.items()}
    close = difflib.get_close_matches(metric.lower(), STAGE_OF, n=1, cutoff=0.8)
    return by_prefix.get(metric.partition(".")[0]) or (STAGE_OF[close[0]] if close else None)


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    close = difflib.get_close_matches(name, set(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]}?" if close else ""


def refuse_unknown_limits(
    settings: AlertSettings, stages: Collection[str], is_nightly: bool, has_own_validation: bool
) -> None:
    """For settings without benchmarks of the user's, which may return any name. The judge sees to those."""
    for limit in settings.limits:
        if limit.metric in STAGE_OF or (has_own_validation and limit.metric.startswith("validation.")):
            continue
        if is_nightly or likely_stage(limit.metric) in stages:  # else it may be of another deployment's own code
            raise InputError(f"alerts.limits: no stage measures {limit.metric}.{did_you_mean(limit.metric, STAGE_OF)}")
