from datetime import UTC, datetime

import pytest

from nighttrain.errors import InputError
from nighttrain.record import Failure, RunRecord, StageResult
from nighttrain.results.notice import NotifySettings, notice_of
from nighttrain.tasks import notifications


def record(status, **more):
    return RunRecord(
        run_id="0123456789", name="nightly/full", status=status, emulated=False, started_at=datetime.now(UTC), **more
    )


@pytest.mark.parametrize(
    ("status", "had_failed", "event"),
    [
        ("failed", True, "failed"),
        ("crashed", False, "failed"),
        ("completed", True, "recovered"),
        ("completed", False, None),
        ("cancelled", True, None),
    ],
)
def test_only_failure_and_recovery_are_news(status, had_failed, event):
    notice = notice_of(record(status), had_failed, [])
    assert (notice and notice.event) == event


def test_a_failure_is_one_screen_that_says_where_and_what_next(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "canary-1234")
    failure = Failure(
        kind="user code", message="no canary-1234 at https://me:pw@host", rank=3, node="i-7", frames=["mine.py:4 in f"]
    )
    text = notice_of(
        record("failed", stages=[StageResult(name="train", failure=failure, log="s3://b/t.log")]), False, []
    ).text
    for part in (
        "user code failure: no *** at https://me:***@host",
        "rank 3, node i-7",
        "mine.py:4",
        "s3://b/t.log",
        "--rerun 23456789",
    ):
        assert part in text


def test_a_webhook_is_tried_again_and_its_url_is_never_shown(inbox, monkeypatch):
    monkeypatch.setattr(notifications, "PAUSES_S", (0, 0))
    monkeypatch.setenv("HOOK", f"{inbox.url}/secret")
    settings, notice = NotifySettings(webhook="$HOOK", ping=f"{inbox.url}/ping"), notice_of(record("failed"), False, [])
    inbox.statuses += [503]
    assert notifications.send(notice, settings) + notifications.ping(settings) == []
    assert inbox.received == [("/secret", notice.model_dump()), ("/ping", None)]
    inbox.statuses += [404]
    assert notifications.send(notice, settings) == ["notify.webhook answered 404"]
    assert "127.0.0.1" not in settings.model_dump_json()
    with pytest.raises(InputError, match="UNSET, which holds no URL"):
        NotifySettings(webhook="$UNSET").url("webhook")
