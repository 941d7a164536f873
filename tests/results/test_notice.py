import json

import pytest

from nighttrain.record import Failure, StageResult
from nighttrain.results.notice import notice_of
from nighttrain.results.slack import slack_blocks
from nighttrain.storage import Location
from tests.results.report.runs import an_awkward_run
from tests.support.records import a_record
from tests.support.repository import SUBJECTS, a_regression, a_repository

LINKS = {
    "Report": "https://example.org/report?X-Amz-Signature=0123456789abcdef",
    "Prefect run": "https://example.org/r",
}
MENTIONS = "<!channel> <@U123> !here> @everyone <https://example.net|Report> <at>x</at> [a](https://example.net)"


def elements(block):
    yield block
    for inner in block.get("elements", []):
        yield from elements(inner)


def failed(failure, name="lm"):
    record = a_record(stages=["ingest"])
    record.stages.append(StageResult(name=name, failure=failure, log="/srv/nighttrain/lm.log"))
    record.status, record.command, record.data = "failed", "nighttrain run nightly", {}
    return record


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
    notice = notice_of(a_record(stages=[]).model_copy(update={"status": status}), had_failed, {})
    assert (notice and notice.event) == event


def test_a_regression_says_by_how_much_and_why_and_links_on(tmp_path):
    record = a_regression(Location(uri=str(tmp_path / "storage")), a_repository(tmp_path / "project"))
    notice, [alert] = notice_of(record, False, LINKS), record.verdict.alerts
    assert notice.subject == f"nightly/full regressed (emulated GPUs): {alert.title}"
    assert "ingest.rows_per_s fell" in notice.subject
    for part in ("Probable cause: pillow 11.3.0 → 12.0.0; 3 commits", *SUBJECTS, "decode) rose", f"accept {alert.id}"):
        assert part in notice.text
    assert notice.text.endswith(f"Report: {LINKS['Report']}\nPrefect run: {LINKS['Prefect run']}")
    assert "   " not in notice.text
    linked = [one["url"] for block in slack_blocks(notice) for one in elements(block) if one["type"] == "link"]
    assert linked == [*(commit.url for commit in alert.commits.newest), *LINKS.values()]


def test_a_failure_says_where_and_what_next_and_names_no_path_on_the_server(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "canary-1234")
    message = "no canary-1234 at https://me:pw@host"
    failure = Failure(kind="user code", message=message, rank=3, node="i-7", frames=["a.py:1 in g", "mine.py:4 in f"])
    notice = notice_of(failed(failure), False, {})
    assert notice.subject == "nightly/full failed in lm (emulated GPUs): no *** at https://me:***@host"
    run_id = notice.run_id[-8:]
    for part in ("rank 3, node i-7", "mine.py:4", f"--rerun {run_id}", f"nighttrain report {run_id}", "✓ ingest  ✗ lm"):
        assert part in notice.text
    assert "/srv" not in notice.model_dump_json()


def test_a_script_that_only_exited_is_explained_by_its_last_lines():
    failure = Failure(kind="user code", message="it exited with 2", log_end=["a", "b", "usage: x", "no --lr", ""])
    assert "\nIts output ends: b\nusage: x\nno --lr\n" in notice_of(failed(failure), False, {}).text


def test_users_text_mentions_nobody_and_disguises_no_link(tmp_path):
    regressed = a_regression(Location(uri=str(tmp_path / "storage")), a_repository(tmp_path / "project"), [MENTIONS])
    for record in (regressed, an_awkward_run(MENTIONS)):
        notice = notice_of(record, False, LINKS, [MENTIONS])
        sent = json.dumps([notice.model_dump(), slack_blocks(notice)])
        assert "channel" in sent
        assert [mark for mark in ("<", ">", "@everyone", "@U123", "](", "mrkdwn") if mark in sent] == []


def test_ordinary_code_in_an_error_is_left_as_it_is():
    message = "expected <class 'int'>, and x > 3 -> __init__(*args)\nfrom me@example.org"
    assert message in notice_of(failed(Failure(kind="check", message=message)), False, {}).text


@pytest.mark.parametrize("text", ["x" * 5000, "a line\n" * 700, "caf\udce9"], ids=["wide", "long", "not UTF-8"])
def test_any_run_fits_the_limits_of_chat_services_and_keeps_its_links(text):
    record = an_awkward_run("plain")
    record.stages[-1].failure.message = text
    record.stages += [record.stages[-1].model_copy(update={"name": f"job_{n}"}) for n in range(80)]
    notice = notice_of(record, False, LINKS)
    blocks = slack_blocks(notice)
    assert len(notice.subject) <= 150
    assert len(notice.subject) + len(notice.text) < 1600
    assert notice.text.endswith(LINKS["Prefect run"])
    assert len(blocks) <= 50
    assert len(blocks[0]["text"]["text"]) <= 150
    assert all(0 < len(one.get("text", ".")) <= 2000 for block in blocks[1:] for one in elements(block))
    assert "The report has 78 more items." in json.dumps(blocks, ensure_ascii=False).encode().decode()
