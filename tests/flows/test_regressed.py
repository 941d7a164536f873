"""A run whose stages pass, and whose figures do not."""

import contextlib
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from nighttrain.common.verdict import Alert, Verdict
from nighttrain.configs.model import RunSettings
from nighttrain.record import RunRecord, StageResult
from nighttrain.results.notice import notice_of
from nighttrain.tasks import closing
from tests.support.commands import ending, started

BENCHMARK = """
from nighttrain.record import Metric

def speed(context):
    return [Metric(name="mine.speed", value={}, unit="rows/s", better="higher")]
"""


def test_a_broken_limit_ends_regressed_until_a_rerun_finds_the_code_mended(served, tmp_path, inbox):
    (tmp_path / "project").mkdir()
    module = tmp_path / "project/mine.py"
    settings = {
        "storage.uri": tmp_path / "storage",
        "code.benchmarks": "{mine: mine:speed}",
        "cluster.file": "gpu-only",
        "validation.fn": "inline",
        "alerts.limits": "[{metric: mine.speed, min: 10}]",
        "notify.webhook": inbox.url,
    }
    module.write_text(BENCHMARK.format(1))
    inbox.statuses += [403]
    with started("nightly", settings, "--only", "mine", cwd=module.parent) as process:
        status, record, screen = ending(process)
    assert (status, record.regressed, inbox.received) == (3, True, []), screen
    assert "\nnightly/full regressed" in screen
    state = served.state(record.run_id)
    assert (state["type"], state["name"], "mine.speed" in state["message"]) == ("FAILED", "Regressed", True)

    module.write_text(BENCHMARK.format(100))
    with started("nightly", settings, "--rerun", record.run_id, cwd=module.parent) as process:
        status, again, screen = ending(process)
    assert (status, again.attempt, again.stage("mine").metric("mine.speed").value) == (0, 2, 100), screen
    late = inbox.received[0][1]["subject"]  # but not lost
    assert (late.startswith("nightly/full regressed"), "mine.speed is 1 rows/s" in late) == (True, True)


def nightly(*alerts):
    now = datetime.now(UTC)
    return RunRecord(
        run_id="run",
        name="nightly/full",
        status="completed",
        emulated=False,
        started_at=now,
        stages=[StageResult(name=name) for name in ("ingest", "train", "validate", "sendrecv", "signal")],
        verdict=Verdict(alerts=[Alert(id="a", title="slow", first_bad_at=now, raised_at=now, **one) for one in alerts]),
    )


@pytest.mark.parametrize(
    ("alerts", "pings"),
    [
        ([], 1),
        ([{"kind": "regression", "state": "accepted"}], 1),
        ([{"kind": "regression", "new": False}], 0),
        ([{"kind": "limit"}], 0),
    ],
)
def test_only_a_green_nightly_sends_the_ping(inbox, alerts, pings):
    settings = RunSettings(notify={"ping": inbox.url})
    run = SimpleNamespace(record=nightly(*alerts), settings=settings, tries={"notify": 0}, seconds_left=lambda _: 60)
    run.progress_log = SimpleNamespace(during=lambda _: contextlib.nullcontext())
    closing.notify.fn(run, SimpleNamespace(deliver=list))
    assert len(inbox.received) == pings


def test_a_regressed_run_after_a_failed_one_is_no_recovery():
    notice = notice_of(nightly({"kind": "regression", "new": False}), True, {})
    assert (notice.event, notice.text.startswith("nightly/full regressed")) == ("alert", True)
