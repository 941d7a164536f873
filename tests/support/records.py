"""Made-up runs of the nightly, shaped like real ones, and histories of them."""

import math
import random
import uuid
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import product

from nighttrain.record import Check, Metric, RunRecord, StageResult
from nighttrain.results.alerts import judge
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.history import remember
from nighttrain.results.series import key_of
from nighttrain.results.settings import AlertSettings
from nighttrain.stages import METRICS

FIRST_NIGHT = datetime(2026, 3, 1, 4, tzinfo=UTC)
STAGES = ("ingest", "train", "validate", "sendrecv", "signal")
SIZES = (8, 1024, 65536, 2**20, 2**24)
LINKS = {"gloo": ("0-1", "0-2"), "shm": ("0-1",)}
SLOW_DECODING = {"ingest.rows_per_s*": 0.5, "ingest.operator_ms_per_row*decode*": 2.2}
ROLES = {
    **dict.fromkeys(
        ["ingest.rows_per_s", "train.rows_per_s", "checkpoint.blocked_s", "validation.accuracy"], "headline"
    ),
    **dict.fromkeys(["ingest.operator_ms_per_row", "train.step_s"], "part"),
    **dict.fromkeys(["ingest.rows", "sendrecv.bandwidth_gb_s"], "derived"),
    "cluster.peak_data_nodes": "detail",
}


def usual_metrics(stage, sizes=SIZES, links=LINKS):
    """Name, value, unit, better and labels of each."""
    ends = [{"transport": transport, "link": link} for transport, its in links.items() for link in its]
    if stage == "ingest":
        loader = {"loader": "tuned"}
        yield "ingest.rows_per_s", 965.0, "rows/s", "higher", loader
        yield "ingest.rows", 4096, "rows", "higher", loader
        yield "ingest.skipped_rows", 0, "rows", "lower", loader
        yield "ingest.first_batch_s", 0.8, "s", "lower", loader
        yield "ingest.wait_p50_ms", 55.0, "ms", "lower", loader
        yield "ingest.wait_p99_ms", 210.0, "ms", "lower", loader
        yield "ingest.operator_ms_per_row", 0.1, "ms", "lower", loader | {"operator": "read"}
        yield "ingest.operator_ms_per_row", 1.4, "ms", "lower", loader | {"operator": "decode"}
        yield "cluster.peak_data_nodes", 2, "nodes", "lower", {}
    elif stage == "train":
        labels = {"mode": "async", "validation": "map_batches"}
        yield "train.rows_per_s", 410.0, "rows/s", "higher", labels
        yield "train.loss", 0.62, "nats", "lower", labels
        yield "train.step_s", 0.15, "s", "lower", labels
        yield "train.total_s", 21.0, "s", "lower", labels
        yield "checkpoint.blocked_s", 0.012, "s", "lower", labels
        yield "checkpoint.durable_s", 0.4, "s", "lower", labels
    elif stage == "validate":
        yield "validation.accuracy", 0.71, "ratio", "higher", {"validation": "map_batches"}
        yield "validation.loss", 0.8, "nats", "lower", {"validation": "map_batches"}
        yield "validation.duration_s", 3.1, "s", "lower", {"validation": "map_batches"}
    elif stage == "sendrecv":
        for end, size, direction in product(ends, sizes, ("one-way", "two-way")):
            labels = end | {"bytes": size, "direction": direction}
            latency = 1.5 + size / 8000 if end["transport"] == "shm" else 40 + size / 2000
            yield "sendrecv.latency_us", latency, "µs", "lower", labels
            yield "sendrecv.latency_p99_us", 3 * latency, "µs", "lower", labels
            yield "sendrecv.bandwidth_gb_s", size / latency / 1000, "GB/s", "higher", labels
    else:
        for end, pattern, channels in product(ends, ("exchange", "ping-pong"), (1, 4, 32)):
            labels = end | {"pattern": pattern, "channels": channels}
            latency = channels * (0.2 if end["transport"] == "shm" else 35.0)
            yield "signal.latency_us", latency, "µs", "lower", labels
            yield "signal.latency_p99_us", 3 * latency, "µs", "lower", labels


def a_stage(name, rng, noise=0.02, times=None):
    """`times` multiplies the series that match a pattern; a factor of None leaves them out."""
    metrics = []
    for metric_name, value, unit, better, labels in usual_metrics(name):
        metric = Metric(name=metric_name, value=value, unit=unit, better=better, labels=labels)
        metric.role = ROLES.get(metric_name, metric.role)
        metric.group = "checkpoints" if metric_name.startswith("checkpoint.") else ""
        factors = [factor for pattern, factor in (times or {}).items() if fnmatchcase(key_of(metric), pattern)]
        if None in factors:
            continue
        metric.value *= math.prod(factors)
        if unit not in ("rows", "nodes"):
            metric.value *= math.exp(rng.gauss(0, noise))
            metric.samples = [metric.value * (1 + noise * step) for step in (-1, 0, 1)]
        metrics.append(metric)
    return StageResult(
        name=name,
        seconds=30.0,
        summary=f"{metrics[0].value:,.4g} {metrics[0].unit}" if metrics else "",
        metrics=metrics,
        checks=[Check(name="every row once", passed=True, detail="by id")],
        details={"decoder": "compiled", "bottleneck": "decoding"} if name == "ingest" else {},
    )


def a_record(night=0, *, stages=STAGES, name="nightly/full", seed=0, noise=0.02, times=None):
    rng = random.Random(f"{name} {seed} {night}")
    group = {"min_nodes": 2, "max_nodes": 2, "cpus_per_node": 16, "gpus_per_node": 0, "accelerator": None}
    groups = [
        group | {"name": "gpu", "role": "train", "instance_type": "g4dn.4xlarge", "gpus_per_node": 1},
        group | {"name": "cpu", "role": "data", "instance_type": "r6i.4xlarge"},
    ]
    return RunRecord(
        run_id="01a2ada8" + str(uuid.UUID(int=rng.getrandbits(128)))[8:],  # as runs that Prefect scheduled together
        name=name,
        status="completed",
        emulated=True,
        started_at=FIRST_NIGHT + timedelta(days=night),
        seconds=180.0,
        settings={
            "ingest": {"loader": "tuned", "rows": None, "repeats": 3, "step": "skip", "image_size": 224},
            "train": {"model": "small", "epochs": 3, "learning_rate": 0.003},
            "p2p": {"sizes": list(SIZES), "depth": 8},
            "storage": {"uri": "/srv/nighttrain"},
            "schedule": {"cron": "0 4 * * *", "timezone": "UTC"},
        },
        environment={
            "host": "runner-1",
            "python": "3.11.9",
            "cpus": 8,
            "packages": {"ray": "2.61.0", "torch": "2.11.0", "pillow": "11.3.0"},
            "git_commit": "0123456789ab",
        },
        cluster={"provider": "local", "trainers": 2, "placement": "data-nodes", "groups": groups},
        data={"path": "/data/birds", "fingerprint": "f00d", "rows": {"train": 512, "val": 128}},
        stages=[a_stage(stage, rng, noise, times) for stage in stages],
    )


def store(record, storage, remembered=True):
    attempt = Attempt(run_folder(storage, record.run_id), record.attempt)
    attempt.write_start(record.model_copy(update={"status": "crashed", "stages": [], "verdict": None}))
    attempt.write_end(record)
    if remembered:
        remember(record, storage)
    return record


def a_history(storage, nights, **options):
    """Stored, and never judged. `nights` is a count or a range."""
    return [store(a_record(n, **options), storage) for n in (range(nights) if isinstance(nights, int) else nights)]


def judged(record, storage, rerun=None, **settings):
    """Judges and stores the record. A rerun gives `rerun`'s stage, by default the same figures again."""
    again = rerun or record

    def run_again(stage):
        return again.stage(stage) if stage in ("ingest", "sendrecv", "signal") else None

    record.verdict = judge(record, storage, AlertSettings(**settings), METRICS, run_again)
    return store(record, storage)
