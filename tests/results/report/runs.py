"""Made-up runs with everything that the report can show."""

import math
from datetime import timedelta
from itertools import combinations

from nighttrain.common.verdict import Alert, Commit, CommitRange, Difference, Verdict
from nighttrain.record import Check, Failure, Metric, StageResult, Table
from tests.support.records import SLOW_DECODING, a_history, a_record, judged

RANKS = ("gpu-0/0", "gpu-0/1", "gpu-1/0", "gpu-1/1")
AWKWARD = "<script>alert(1)</script></svg>\"'><img src=x> $x^{$ a|b {{ 7 * 7 }} &amp; #000001"


def with_details(record, checkpoints=4):
    """Adds what real stages leave in `details`, and when each began."""
    for number, stage in enumerate(record.stages):
        stage.started_at = record.started_at + timedelta(seconds=15 + 31 * number)
    record.stage("ingest").details["timeline"] = [
        {
            "at_s": at,
            "data_nodes": min(3, 1 + at // 10),
            "rows_per_s": (at > 2) * min(3, 1 + at // 11) * 300 + at % 4 * 9,
        }
        for at in range(1, 31)
    ]
    began = record.stage("train").started_at + timedelta(seconds=3)
    pace = 20 / checkpoints
    uploads = [
        {"step": 16 * n, "began_at": began.timestamp() + pace * n, "blocked_s": 0.05, "durable_s": 1.5}
        for n in range(1, checkpoints + 1)
    ]
    stored = [
        {
            "step": 16 * n,
            "epoch": n,
            "uri": f"s3://team/nighttrain/checkpoints/step-{16 * n}",
            "state": "kept" if n > checkpoints - 2 else "pruned",
            "bytes": 4_200_000,
            "metrics": {
                "train_loss": 2 / n,
                "learning_rate": 0.003 / n,
                "accuracy": 0.8 - 0.5 / n,
                "loss": 0.5 + 1 / n,
            },
            "validation": {
                "way": "map_batches",
                "started_at": (began + timedelta(seconds=pace * n + 1.5)).isoformat(),
                "seconds": 5.5,
            },
        }
        for n in range(1, checkpoints + 1)
    ]
    record.stage("train").details = {"loop": {"began_at": began.timestamp(), "seconds": 20.05}, "uploads": uploads}
    record.stage("validate").details = {"checkpoints": stored, "best": stored[-1]}
    return record


def with_links(record, ranks=RANKS, slow=None, sizes=(8, 1024, 65536, 2**20, 2**24)):
    """Replaces sendrecv's figures by those of every pair of ranks. The link `slow` takes five times as long."""
    metrics = record.stage("sendrecv").metrics = []
    for first, second in combinations(ranks, 2):
        link, within_node = f"{first}:{second}", first.split("/")[0] == second.split("/")[0]
        for size in sizes:
            labels = {"transport": "gloo", "bytes": size, "direction": "one-way", "link": link}
            latency = (40 + size / 2000) * (1 if within_node else 3) * (5 if link == slow else 1)
            metrics += [
                Metric.median("sendrecv.latency_us", [latency], "µs", "lower", **labels),
                Metric.median("sendrecv.bandwidth_gb_s", [size / latency / 1000], "GB/s", "higher", **labels),
            ]
            metrics[-1].role = "derived"
    return record


def a_slow_night(storage, nights=20):
    """Ingest has halved since a new Pillow came, two nights ago."""
    a_history(storage, nights)
    for night in range(nights, nights + 3):
        record = with_details(a_record(night, times=SLOW_DECODING))
        record.environment["packages"]["pillow"] = "12.0.0"
        judged(record, storage)
    return with_links(record, slow="gpu-0/1:gpu-1/0")


def an_awkward_run(text=AWKWARD):
    """`text` is wherever a user's words can be."""
    record = with_links(with_details(a_record(5)), ranks=(f"{text}/0", f"{text}/1", "b/0"))
    for metric in record.stage("sendrecv").metrics:
        metric.labels["transport"] = text
    for checkpoint in record.stage("validate").details["checkpoints"]:
        checkpoint["metrics"] = {text: math.sqrt(checkpoint["step"])}
        checkpoint["uri"] = text
    own = StageResult(
        name=text,
        started_at=record.started_at,
        seconds=9,
        summary=text,
        notes=[text],
        log=text,
        metrics=[Metric(name=text, value=1, unit=text, better="lower", labels={text: text})],
        checks=[Check(name=text, passed=True, detail=text)],
        tables=[Table(title=text, columns=[text], rows=[[text]])],
    )
    failure = Failure(kind="user code", message=text, traceback=text, frames=[text], rank=0, node=text)
    record.stages += [own, StageResult(name="theirs", failure=failure, log=text)]
    alert = Alert(
        id="a1",
        kind="regression",
        stage=text,
        group=text,
        title=text,
        series=f"{text}{{{text}={text}}}",
        first_bad_at=record.started_at,
        raised_at=record.started_at,
        last_good_run="0123",
        rerun=text,
        finer=text,
        commits=CommitRange(before="a", after="b", count=30, newest=[Commit(id="b", subject=text)] * 7),
        differences=[Difference(what=text, before=text, after=text)],
    )
    record.status, record.command, record.warnings = "failed", text, [text]
    record.verdict = Verdict(summary=text, alerts=[alert], notes=[text])
    record.data["classes"], record.settings["code"] = [text], {text: text}
    return record
