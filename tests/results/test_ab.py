import math
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from benchmarks.ab import NIGHTLY, Case, simulate
from nighttrain.record import Failure
from nighttrain.results.ab.decision import decide, estimate
from nighttrain.results.ab.model import AbResult, SideFacts
from nighttrain.results.ab.report import ab_markdown, ab_text, store_result
from nighttrain.results.junit import cases_of_comparison, cases_of_run, junit_xml
from nighttrain.results.settings import AbSettings, AlertSettings
from nighttrain.storage import Location
from tests.support.records import FIRST_NIGHT, SLOW_DECODING, a_history, a_record, judged

HOSTILE = '<script>x</script> | [a](https://example.org) `b` @team \x1b[31m\x00 ]]> \udcff "&'


def compared(times=None, pairs=8, noise=0.005, ignore=(), **settings):
    facts = {"id": "1", "name": "nightly/full", "started_at": FIRST_NIGHT, "margin": 0.05, "folder": "ab/1"}
    result = AbResult(**facts, emulated=True, a=SideFacts(ref="main"), b=SideFacts(), same_cluster=True)
    options = {"stages": ["ingest", "train"], "noise": noise}
    runs = [(a_record(n, **options), a_record(n, seed=1, times=times, **options)) for n in range(pairs)]
    decide(result, runs, AbSettings(**settings), AlertSettings(ignore=list(ignore)))
    return result


def test_the_interval_is_students_on_the_log_ratios():
    from scipy.stats import ttest_rel

    a, b = [10.0, 10.4, 9.7, 10.1, 10.2], [12.1, 12.2, 11.9, 12.4, 12.0]
    expected = ttest_rel([*map(math.log, b)], [*map(math.log, a)]).confidence_interval(0.95)
    found = estimate(a, b, "lower", 0.05, among=1)
    assert found.interval == pytest.approx([*map(math.expm1, expected)])
    assert (found.verdict, estimate(a, b, "higher", 0.05, 1).verdict) == ("slower", "faster")


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([0, 0, 0, 0], [0, 0, 0, 0], "same"),
        ([0, 0, 0, 0], [3, 3, 3, 3], "slower"),
        ([-2, -2, -2, -2], [-3, -3, -3, -3], "faster"),
        ([1e-300] * 4, [1e300] * 4, "slower"),
        ([1, 1, 1], [2, 2, 2], "unsure"),
        ([1, 1, 1, 1], [1.04] * 4, "same"),
        ([1, 2, 1, 2], [2, 1, 2, 1], "unsure"),  # no difference is shown, which is not the same
        ([], [], "unsure"),
    ],
)
def test_odd_readings(a, b, verdict):
    assert estimate(a, b, "lower", 0.05, among=1).verdict == verdict


@pytest.mark.parametrize(
    ("times", "settings", "verdict"),
    [
        (None, {}, "same"),
        ({"ingest.rows_per_s*": 0.9}, {}, "slower"),
        ({"ingest.rows_per_s*": 1.2}, {}, "faster"),
        ({"ingest.rows_per_s*": 2, "train.loss*": 1.1}, {}, "slower"),
        ({"ingest.wait_p99_ms*": 3}, {}, "same"),
        ({"ingest.wait_p99_ms*": 3}, {"metrics": "ingest.wait_p99_ms"}, "slower"),
        ({"ingest.rows_per_s*": 0.9}, {"metrics": ["train.*"]}, "same"),
        ({"ingest.rows_per_s*": 0.9}, {"metrics": "ingest.rows_per_s{loader=tuned}"}, "slower"),
        ({"ingest.rows_per_s*": 0.9}, {"ignore": ["ingest.*"]}, "same"),
        ({"ingest.rows_per_s*": 0.9}, {"margin": 0.2}, "same"),
        (None, {"noise": 0.2}, "unsure"),
    ],
)
def test_the_verdict(times, settings, verdict):
    result = compared(times, **settings)
    assert (result.verdict, result.reason) == (verdict, "")


def test_what_cannot_be_compared_is_never_the_same():
    lost = compared({"train.rows_per_s*": None})
    assert (lost.verdict, "B does not measure" in lost.reason) == ("unsure", True)
    assert "not measured" in ab_text(lost)
    mistyped = compared(metrics=["train.loss", "ingest.rows_per_sec"])
    assert (mistyped.verdict, mistyped.failure.kind) == ("unsure", "input")
    assert "Did you mean ingest.rows_per_s?" in mistyped.failure.message
    assert "No metric decides" in compared(ignore=["*"]).reason


@pytest.mark.parametrize(("wanted", "verdict"), [("train.loss", "unsure"), ("train.lo*", "same")])
def test_a_metric_that_is_seldom_measured_decides_only_if_it_is_named(wanted, verdict):
    result, rare = compared(pairs=1), {"train.loss*": None}
    runs = [(one, one) for one in (a_record(n, stages=["train"], times=rare if n else None) for n in range(6))]
    decide(result, runs, AbSettings(metrics=[wanted, "train.rows_per_s"]), AlertSettings())
    assert result.verdict == verdict


def test_too_few_pairs_for_so_many_metrics_are_refused_after_the_first():
    result, run = compared(pairs=1), a_record()
    decide(result, [(run, run)], AbSettings(metrics=["*"], max_pairs=4), AlertSettings())
    assert (result.failure.kind, result.failure.message.startswith("ab.max_pairs")) == ("input", True)


def test_trouble_takes_green_away_but_not_what_is_known_against_b():
    for times, verdict in [(None, "unsure"), (SLOW_DECODING, "slower")]:
        result = compared(times)
        result.stop("A cluster may still be running", Failure(kind="infrastructure", message="it was not removed"))
        assert (result.verdict, "it was not removed" in ab_text(result)) == (verdict, True)


def test_a_slowdown_of_one_metric_among_a_nightlys_is_found_soon_and_identical_code_is_left_alone():
    shares, pairs = simulate(Case("", NIGHTLY, slowdown=0.1), comparisons=40)
    assert (shares["slower"], pairs <= 8) == (1, True)
    assert simulate(Case("", NIGHTLY), comparisons=40)[0]["slower"] <= 0.05


def test_users_text_stays_text_in_every_format(tmp_path):
    result = compared(SLOW_DECODING)
    result.a.ref = result.deciding[0].series = HOSTILE
    result.stop("It stopped", Failure(kind="user code", message="<script>x</script>", log_end=["```", "# heading"]))
    kinds = {
        token.type
        for block in MarkdownIt("commonmark").enable("table").parse(ab_markdown(result))
        for token in [block, *(block.children or [])]
    }
    assert "table_open" in kinds
    assert not kinds & {"html_inline", "html_block", "link_open"}
    assert "@team" not in ab_markdown(result)
    assert "\x1b" not in ab_text(result)
    suite = ElementTree.fromstring(junit_xml(HOSTILE, list(cases_of_comparison(result))))[0]
    assert suite.get("name").startswith("<script>x</script>")
    assert suite.get("failures") == str(len(suite.findall("*/failure"))) == "2"

    result.a.ref = result.deciding[0].series = HOSTILE.replace("\udcff", "")
    assert b"<script>" not in store_result(result, Location(uri=str(tmp_path))).read_bytes()
    assert AbResult.model_validate_json((tmp_path / "result.json").read_bytes()) == result


def test_a_runs_junit_fails_when_its_exit_status_does(tmp_path):
    def problems(record, fail_on_regression=True):
        suite = ElementTree.fromstring(junit_xml("nightly", list(cases_of_run(record, fail_on_regression))))[0]
        return {case.get("name"): case[0].tag for case in suite if case[0].tag != "system-out"}

    storage = Location(uri=str(tmp_path))
    a_history(storage, 12, stages=["ingest"])
    record = judged(a_record(12, stages=["ingest"], times=SLOW_DECODING), storage)
    assert (problems(record), problems(record, False)) == ({"judge": "failure"}, {})
    record = a_record(stages=["ingest", "train", "validate"])
    record.stages[1].failure, record.stages[2].status = Failure(kind="user code", message="\x00"), "skipped"
    record.failure = Failure(kind="infrastructure", message="teardown: it was not removed")
    assert problems(record) == {"train": "failure", "validate": "skipped", "run": "error"}
    record.stages[1].failure, record.failure, record.status = None, None, "failed"  # as after a rerun of one stage
    assert problems(record) == {"validate": "skipped", "run": "failure"}
