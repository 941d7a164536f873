"""What leads on from the page: commits, links and the log. In HTML and in Markdown."""

import pytest
from markdown_it import MarkdownIt

from nighttrain.record import CLUSTER_LOG_HEADING, Failure, StageResult
from nighttrain.results.attempts import Attempt, read_run, run_folder
from nighttrain.results.report import render_markdown, render_report
from tests.results.report.reading import Page
from tests.results.report.runs import AWKWARD, an_awkward_run
from tests.support.records import a_record, store
from tests.support.repository import SUBJECTS, a_regression, a_repository


def as_html(*arguments):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(render_markdown(*arguments))


@pytest.fixture(params=[render_report, as_html])
def page(request):
    return lambda *arguments: Page(request.param(*arguments))


def folder_of(record, storage):
    return Attempt(run_folder(storage, record.run_id), 1).folder


def test_an_alert_lists_its_commits_without_the_repository_at_hand(page, storage, tmp_path):
    record = read_run(storage, a_regression(storage, a_repository(tmp_path / "project")).run_id)
    shown, commits = page(record, storage), record.verdict.alerts[0].commits
    assert all(subject in shown.text for subject in SUBJECTS)
    assert {commits.url, *(one.url for one in commits.newest)} == set(shown.values("href", of="a"))
    assert len(shown.values("href", of="a")) == 4


def test_the_page_links_to_prefect_the_trackers_and_the_night_before(storage):
    night, rehearsal, record = (a_record(number, stages=["ingest", "validate"]) for number in (0, 2, 3))
    night.emulated = record.emulated = False
    partial = a_record(1, stages=["validate"]).model_copy(update={"emulated": False})
    for earlier in (night, partial, rehearsal):
        earlier.links = {"Prefect run": f"http://127.0.0.1:4200/runs/{earlier.run_id}"}
        (folder_of(store(earlier, storage), storage) / "report.html").write_bytes(b"")
    links = {"Prefect run": "http://127.0.0.1:4200/runs/r", "MLflow": "https://example.org/#/experiments/1/runs/2"}
    record.links = links | {"Edited": "javascript:alert(1)"}

    def targets():
        return Page(render_report(record, storage, lambda file: f"file://{file}")).values("href", of="a")

    assert targets() == [*links.values(), f"file://{folder_of(night, storage)}/report.html"]
    (folder_of(night, storage) / "report.html").delete_file()
    assert targets() == [*links.values(), night.links["Prefect run"]]
    assert targets() == Page(as_html(record, storage)).values("href", of="a")


def test_the_end_of_the_jobs_own_log_is_beside_its_failure(page, place, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "canary-1234")
    record = a_record(stages=[])
    log = folder_of(record, place) / "logs" / "lm-1-1.log"
    record.stages = [StageResult(name="lm", failure=Failure(kind="infrastructure", message="lost"), log=log.uri)]
    ending = "10%\r90%\r\n\x1b[31mCUDA error\x1b[0m canary-1234\n```\n<img src=x>\n"
    log.write_bytes(("first\n" + "noise\n" * 300_000 + ending + CLUSTER_LOG_HEADING + "gcs\n" * 99).encode())
    shown = page(record, place)
    assert "noise 90% CUDA error *** ``` <img src=x>" in shown.text
    assert (shown.text.count("noise"), "gcs" in shown.text) == (26, False)
    log.delete_file()
    assert "noise" not in page(record, place).text
    record.stages[0].failure.log_end = ["what rank 1 printed"]
    assert "what rank 1 printed" in page(record, place).text


def test_a_record_cannot_pull_another_file_into_the_page(page, storage, tmp_path):
    (tmp_path / "private").write_text("for nobody")
    record = a_record(stages=[])
    failure = Failure(kind="check", message="wrong")
    record.stages = [StageResult(name="lm", failure=failure, log=str(tmp_path / "private"))]
    assert "for nobody" not in page(record, storage).text


@pytest.mark.parametrize("text", [AWKWARD, "# a *b* __c__ ~~d~~ [e](f) ![g](h) `i` ``` \\", "1. one", "- two", "---"])
def test_users_text_stays_text_in_markdown(storage, text):
    shown, plain = (Page(as_html(an_awkward_run(one), storage)) for one in (text, "PLAIN"))
    assert [tag for tag, _ in shown.elements] == [tag for tag, _ in plain.elements]
    assert shown.text == plain.text.replace("PLAIN", text)


def test_markdown_has_the_verdict_the_stages_and_the_figures(storage, tmp_path):
    record = a_regression(storage, a_repository(tmp_path / "project"), ["Thanks, @team"])
    text = render_markdown(record, storage)
    assert text.startswith("# Regressed in ingest\n")
    for part in ("- pillow 11.3.0 → 12.0.0", "| ingest | completed |", "| **ingest.rows_per_s** loader tuned | 4"):
        assert part in text
    assert ("<" in text, "@team" in text) == (False, False)
