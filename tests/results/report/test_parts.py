from datetime import timedelta

import pytest

from nighttrain.common.verdict import Alert, Verdict
from nighttrain.results.history import History
from nighttrain.results.report.checkpoints import checkpoint_table, score_charts
from nighttrain.results.report.ingest_charts import ingest_charts
from nighttrain.results.report.links import link_matrices
from nighttrain.results.report.opening import opening
from nighttrain.results.report.sweeps import sweep_charts
from nighttrain.results.report.timeline import timelines
from nighttrain.results.report.trainings import trainings
from nighttrain.results.report.trend_charts import MOST_ALERT_CHARTS, alert_trends, headline_trends
from nighttrain.results.trends import trends_in
from tests.results.report.reading import Page
from tests.results.report.runs import with_details, with_links
from tests.support.records import FIRST_NIGHT, a_record


def an_alert(kind="regression", stage="ingest", **fields):
    return Alert(id="a", kind=kind, stage=stage, title="", first_bad_at=FIRST_NIGHT, raised_at=FIRST_NIGHT, **fields)


def lanes(timeline):
    return {
        name: [[(round(bar.start, 2), round(bar.end, 2)) for bar in row] for row in rows]
        for name, rows in timeline.lanes
    }


@pytest.mark.parametrize(
    ("alerts", "title", "tone"),
    [
        ([an_alert("improvement", state="noted"), an_alert(stage="train", new=False)], "Regressed in train", "bad"),
        (
            [an_alert(), an_alert(), an_alert("limit", "train")],
            "Regressed, with regressions and a broken limit in ingest and train",
            "bad",
        ),
        ([an_alert(state="suspect")], "Passed, with an unconfirmed suspect in ingest", "warn"),
        ([an_alert("missed", "", state="noted")], "Passed, with a gap in the schedule", "warn"),
        ([an_alert("improvement", state="noted")], "Passed, with an improvement in ingest", "good"),
        ([an_alert(state="recovered")], "Passed, with a recovered alert in ingest", "good"),
    ],
)
def test_the_title_has_the_worst_news(alerts, title, tone):
    record = a_record(stages=[])
    record.verdict = Verdict(alerts=alerts, judged=9)
    assert opening(record) == (title, tone)


def test_each_group_has_a_headline(storage):
    trends = headline_trends(trends_in(History(storage), a_record()), shown=[])
    assert [trend.series.group for trend in trends] == [
        *("ingest", "train", "checkpoints", "validate"),
        *("sendrecv over gloo", "sendrecv over shm", "signal over gloo", "signal over shm"),
    ]


def test_only_so_many_alerts_get_a_chart_and_a_vanished_series_none(storage):
    found = trends_in(History(storage), a_record(stages=["ingest"]))
    alerts = [an_alert("vanished", series="gone"), *(an_alert(series=trend.series.key) for trend in found)]
    charted = [chart is not None for chart in alert_trends(alerts, found)]
    assert charted == [False] + [True] * MOST_ALERT_CHARTS + [False] * (len(found) - MOST_ALERT_CHARTS)


def test_the_timeline_shows_uploads_and_validations_overlapping_the_training():
    run, training = timelines(with_details(a_record()))
    assert list(lanes(run)) == ["set-up", "ingest", "train", "validate", "sendrecv", "signal", "teardown"]
    assert lanes(training) == {
        "training": [[(0, 20.05), (5, 5.05), (10, 10.05), (15, 15.05), (20, 20.05)]],
        "uploads": [[(5, 6.5), (10, 11.5), (15, 16.5), (20, 21.5)]],
        "validations": [[(6.5, 12), (16.5, 22)], [(11.5, 17), (21.5, 27)]],
    }
    assert "blocked for 200 ms (1.0%)" in training.caption


def test_an_inline_validation_blocks_the_training():
    record = with_details(a_record(), checkpoints=1)
    record.stage("validate").details["best"]["validation"]["way"] = "inline"
    assert "blocked for 5.55 s" in timelines(record)[1].caption


def test_a_retry_days_later_does_not_stretch_the_timelines():
    record, later = with_details(a_record()), timedelta(days=2)
    record.started_at += later
    for stage in record.stages[2:]:
        stage.started_at += later
    record.stage("validate").details["best"]["validation"]["started_at"] = record.stages[2].started_at.isoformat()
    run, training = timelines(record)
    assert run.caption == "These stages ran in an earlier attempt: ingest, train."
    assert (run.seconds, training.seconds) == (180, 22)


def test_compared_trainings_share_one_scale():
    record, longer = with_details(a_record()), with_details(a_record())
    longer.stage("train").details["loop"]["seconds"] = 40
    for name in ("train", "validate"):
        record.stage(name).details = {"variants": {"a": record.stage(name).details, "b": longer.stage(name).details}}
    assert [(one.title, one.seconds) for one in timelines(record)[1:]] == [("Training, a", 40), ("Training, b", 40)]


def test_throughput_by_nodes_leaves_out_the_wait_for_the_first_batch():
    record = a_record()
    points = [(1, 0), (1, 310), (1, 330), (2, 610)]
    timeline = [{"at_s": n + 1, "data_nodes": nodes, "rows_per_s": rate} for n, (nodes, rate) in enumerate(points)]
    record.stage("ingest").details["timeline"] = timeline
    assert Page(ingest_charts(record)[1].svg).text.endswith("320 610")
    timeline.pop()
    assert len(ingest_charts(record)) == 1


def test_links_within_and_across_nodes_get_a_line_each():
    bandwidth = sweep_charts(with_links(a_record(stages=["sendrecv"])))[0]
    assert [name for name, _ in bandwidth.legend] == ["gloo", "gloo across nodes"]
    assert Page(bandwidth.svg).text.startswith("8 B 1 KiB 64 KiB 16 MiB")


def test_the_matrix_marks_a_slow_link_and_not_every_link_between_nodes():
    for matrix in (matrices := link_matrices(with_links(a_record(), slow="gpu-0/1:gpu-1/0"))):
        marked = {(rank, n): c.shade for rank, row in matrix.rows.items() for n, c in enumerate(row) if c and c.shade}
        assert marked == {("gpu-0/1", 2): "slow", ("gpu-1/0", 1): "slow"}
    assert [matrix.subtitle for matrix in matrices] == ["µs at 8 B, one-way", "GB/s at 16 MiB, one-way"]


def test_the_only_link_within_a_node_is_compared_with_those_between_nodes():
    record = with_links(a_record(), ["a/0", "a/1", "b/0"])
    record.stage("sendrecv").metric("sendrecv.latency_us", link="a/0:a/1", bytes=8).value *= 20
    assert link_matrices(record)[0].rows["a/0"][1].shade == "slow"


def test_the_matrix_of_a_large_cluster_keeps_the_slow_link():
    ranks = [f"gpu-{node}/0" for node in range(24)]
    matrix = link_matrices(with_links(a_record(), ranks, slow="gpu-2/0:gpu-17/0", sizes=[8]))[0]
    assert matrix.rows["gpu-2/0"][list(matrix.rows).index("gpu-17/0")].shade == "slow"


def test_the_checkpoints_table_joins_costs_and_scores():
    table = checkpoint_table(trainings(with_details(a_record()))[0])
    assert [is_best for is_best, _ in table.rows] == [False, False, False, True]
    best = dict(zip(table.columns, table.rows[-1][1], strict=True))
    assert best.items() >= {"step": "64", "accuracy": "0.675", "blocked": "50 ms", "validation": "5.5 s"}.items()


def test_checkpoints_are_listed_though_validation_never_ran():
    record = with_details(a_record())
    record.stage("validate").details = {}
    assert checkpoint_table(trainings(record)[0]).columns == ["step", "blocked", "durable after"]


def test_a_training_that_diverged():
    [training] = trainings(with_details(a_record(), checkpoints=2))
    training.checkpoints[1]["metrics"] |= {"train_loss": None, "loss": float("nan")}
    assert checkpoint_table(training).rows[1][1].count("nan") == 2
    assert [chart.title for chart in score_charts(training)] == ["accuracy"]
