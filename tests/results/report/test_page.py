import math
import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from nighttrain.common.redaction import MASK
from nighttrain.errors import InfrastructureError
from nighttrain.record import Failure, Metric, RunRecord, StageResult, Table
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.history import History
from nighttrain.results.report import render_report
from nighttrain.results.report.series_tables import MOST_ROWS
from tests.results.report.reading import Page
from tests.results.report.runs import AWKWARD, with_details, with_links
from tests.support.records import FIRST_NIGHT, SLOW_DECODING, a_history, a_record, judged, store


def text_of(record, storage):
    return Page(render_report(record, storage)).text


def test_the_verdict_comes_first_and_says_what_changed(slow_night):
    page = Page(slow_night)
    sections = [*page.values("id", of="header"), *page.values("id", of="section")]
    assert sections == ["verdict", "trends", "timeline", "ingest", "bandwidth", "links", "checkpoints", "details"]
    verdict = page.text.partition("Trends")[0]
    for fact in ("Regressed in ingest", "(confirmed)", "2026-03-21", "pillow 11.3.0 → 12.0.0", "alerts accept"):
        assert fact in verdict


def test_an_alert_has_the_chart_of_its_series_with_the_change_marked(slow_night):
    [chart] = re.findall(r'<svg[^>]*aria-label="ingest\.rows_per_s.*?</svg>', slow_night)
    assert re.search(r"var\(--bad\)[^>]*>\N{MINUS SIGN}(4[89]|5[012])%</text>", chart)


def test_a_series_without_a_chart_is_listed_with_its_smallest_detectable_change(slow_night):
    assert re.search(r"ingest\.first_batch_s loader tuned [\d.]+ s [\d.]+ \S+% [\d.]+%", Page(slow_night).text)


def test_a_regression_does_not_become_usual_by_staying_open(storage):
    a_history(storage, 15, stages=["ingest"], noise=0)
    for night in range(15, 27):
        record = judged(a_record(night, stages=["ingest"], noise=0, times=SLOW_DECODING), storage)
    text = text_of(record, storage)
    assert "482 rows/s \N{MINUS SIGN}50% against usual" in text
    assert "482 rows/s 965 \N{MINUS SIGN}50%" in text


def test_the_page_needs_nothing_else(slow_night):
    page = Page(slow_night)
    ids = Counter(page.values("id"))
    assert max(ids.values()) == 1
    targets = {*page.values("href"), *page.values("src"), *re.findall(r"url\((.*?)\)", slow_night)}
    assert targets <= {"data:,", *(f"#{one}" for one in ids)}
    assert "<script" not in slow_night


def test_charts_take_every_colour_from_the_style_sheet(slow_night):
    charts = "".join(re.findall("<svg.*?</svg>", slow_night))
    assert not re.search(r"(fill|stroke): #", charts)
    assert all(slow_night.count(f"{name}:") == 2 for name in re.findall(r"var\((--[\w-]+)\)", charts))


def test_users_text_stays_text(awkward_run):
    page = Page(awkward_run)
    assert not {"script", "img"} & {tag for tag, _ in page.elements}
    assert page.text.count("alert(1)") == page.text.count(AWKWARD) > 30
    assert sum(AWKWARD in label for label in page.values("aria-label", of="svg")) >= 2


def test_a_file_name_that_is_not_utf8_does_not_keep_the_page_from_being_written(storage):
    record = a_record(stages=["signal"])
    record.warnings = [os.fsdecode(b"caf\xe9.jpg")]
    assert b"caf?.jpg" in render_report(record, storage).encode()


def test_secrets_in_the_settings_are_masked(storage):
    record = a_record(stages=[])
    record.settings["tracking"] = {"uri": "https://me:hunter2hunter2@mlflow.example"}
    assert f"https://me:{MASK}@mlflow.example" in text_of(record, storage)


@pytest.mark.parametrize("marked", [True, False])
def test_emulated_figures_and_generated_data_are_marked(storage, marked):
    record = a_record(stages=["ingest"])
    record.emulated, record.data["path"] = marked, "generated" if marked else "/data"
    text = text_of(record, storage)
    assert ("Trends emulated generated data" in text) == ("CPUs stood in" in text) == ("emulated" in text) == marked


@pytest.mark.parametrize("status", ["completed", "failed", "skipped", "cancelled", "crashed"])
def test_a_run_with_nothing_in_it(storage, status):
    record = RunRecord(run_id="r", name="nightly/full", status=status, emulated=False, started_at=FIRST_NIGHT)
    text = text_of(record, storage)
    assert text.startswith("Passed" if status == "completed" else status.capitalize())
    assert "not compared with earlier ones" in text


def test_a_failure_says_where_and_what_to_do(storage):
    record = a_record(stages=["ingest"])
    failure = Failure(kind="user code", message="no such layer", frames=["net.py:7 in build"], rank=0, node="gpu-1")
    record.stages += [StageResult(name="train", failure=failure, log="/logs/train.log")]
    record.stages += [StageResult(name="validate", status="skipped", summary="train failed")]
    record.status, record.failure = "failed", Failure(kind="infrastructure", message="a node would not end")
    record.command = "nighttrain run nightly/full"
    text = text_of(record, storage)
    for fact in ("Failed in train", "no such layer", "net.py:7", "Rank 0 Node gpu-1", "/logs/train.log", "--rerun"):
        assert fact in text
    assert "Skipped: train failed" in text
    assert "Infrastructure failure a node would not end" in text


def test_no_change_is_claimed_only_with_enough_history(storage):
    assert "no change" not in text_of(judged(a_record(0, stages=["validate"]), storage), storage)
    a_history(storage, range(1, 20), stages=["validate"])
    assert "Passed, and no change was found" in text_of(judged(a_record(20, stages=["validate"]), storage), storage)


def test_the_page_is_the_same_before_and_after_the_run_and_later_ones_are_stored(storage):
    a_history(storage, 3, stages=["validate"])
    record = a_record(3, stages=["validate"])
    before = render_report(record, storage)
    a_history(storage, range(3, 6), stages=["validate"])
    assert render_report(record, storage) == before


def test_a_stage_that_we_do_not_know_is_shown_from_its_result(storage):
    record = a_record(stages=[])
    record.stages = [
        StageResult(
            name="disks",
            summary="two are slow",
            notes=["Replace sdb."],
            tables=[Table(title="Each disk", columns=["disk", "MB/s"], rows=[["sdb", "12"]])],
            metrics=[Metric(name="disks.read_mb_s", value=12, unit="MB/s", better="higher", labels={"disk": "sdb"})],
            details={"timeline": "of another shape", "checkpoints": 3},
        )
    ]
    text = text_of(record, storage)
    assert "disks two are slow Replace sdb. Each disk disk MB/s sdb 12" in text
    assert "disks.read_mb_s disk sdb 12 MB/s" in text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, -3, 1e-30, 1e30, math.inf, math.nan])
def test_odd_values(storage, value):
    record = a_record(stages=[])
    record.stages = [StageResult(name="own", metrics=[Metric(name="own.x", value=value, unit="", better="lower")])]
    if math.isfinite(value):
        store(record.model_copy(update={"run_id": "earlier"}), storage)
    assert ("<svg" in render_report(record, storage)) == math.isfinite(value)


def test_a_damaged_record_is_named(storage):
    [damaged] = a_history(storage, 1, stages=["validate"])
    Attempt(run_folder(storage, damaged.run_id), 1).record_file.write_bytes(b"{")
    assert f"Skipped run {damaged.run_id}" in text_of(a_record(1, stages=["validate"]), storage)


def test_without_storage_the_page_has_all_but_the_trends(storage, monkeypatch):
    def unreachable(*_):
        raise InfrastructureError("could not list s3://team")

    monkeypatch.setattr(History, "runs", unreachable)
    text = text_of(a_record(stages=["ingest"]), storage)
    assert "the history could not be read: could not list s3://team" in text
    assert "ingest.rows_per_s" in text


def test_a_large_cluster_and_a_long_training_make_a_small_page(storage):
    ranks = [f"gpu-{node}/{gpu}" for node in range(4) for gpu in range(8)]
    html = render_report(with_links(with_details(a_record(), checkpoints=2000), ranks), storage)
    assert len(html.encode()) < 400_000
    assert html.count("<td>sendrecv.") < MOST_ROWS
    for admission in ("nighttrain export has these", "16 of 32 ranks", "an even sample", "1,950 more checkpoints"):
        assert admission in Page(html).text


def test_matplotlib_is_imported_late_and_the_users_settings_for_it_do_no_harm(tmp_path):
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nno.such.key: 1\nlines.linewidth: thick\n")
    (tmp_path / "home").mkdir()
    script = """
import os, sys
from nighttrain.results.report.drawing import draw
assert "matplotlib" not in sys.modules
assert "<text" in draw("a line", lambda axes: axes.plot([1, 2]))
assert os.environ["MPLBACKEND"] == "not installed" and "MPLCONFIGDIR" not in os.environ
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL"))}
    environment |= {"HOME": str(tmp_path / "home"), "MPLBACKEND": "not installed"}
    environment["NIGHTTRAIN_HOME"] = str(tmp_path / "state")
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list((tmp_path / "home").rglob("*matplotlib*"))
