import shutil
from contextlib import nullcontext
from datetime import timedelta

import pytest
from pydantic import ValidationError

from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan
from nighttrain.errors import InputError, UserCodeError
from nighttrain.record import Metric, StageResult
from nighttrain.results.alerts.absences import overdue
from nighttrain.results.alerts.open_alerts import accept, open_alerts
from nighttrain.results.history import History
from nighttrain.results.settings import AlertSettings
from nighttrain.stages import METRICS
from nighttrain.train.validation.ways import _as_metrics
from tests.results.test_series import released
from tests.support.docs import ROOT
from tests.support.records import FIRST_NIGHT, a_history, a_record, judged, store

INGEST, SIGNAL = {"stages": ["ingest"]}, {"stages": ["signal"]}
FLOOR = [{"metric": "ingest.rows_per_s", "min": 800}]


def limited(storage, night, rate, **options):
    record = a_record(night, times={"ingest.rows_per_s*": rate}, **INGEST)
    return judged(record, storage, limits=FLOOR, **options).verdict


def scheduled(night, **schedule):
    record = a_record(night, **INGEST)
    record.environment["scheduled_for"] = record.started_at.isoformat()
    record.settings["schedule"] |= schedule
    return record


def test_a_limit_needs_no_history_and_is_sent_once(storage):
    first, second = limited(storage, 0, 0.5), limited(storage, 1, 0.5)
    assert [(alert.kind, alert.confirmation) for alert in first.news] == [("limit", "confirmed")]
    assert "below its minimum of 800" in first.news[0].text
    assert (second.news, second.has_regression) == ([], True)
    with pytest.raises(InputError, match=r"Change alerts\.limits"):
        accept([History(storage)], [first.news[0].id])
    third = limited(storage, 2, 1)
    assert ([alert.state for alert in third.news], third.has_regression) == (["recovered"], False)


def test_a_limit_that_only_the_rerun_meets_is_sent_on_the_second_night(storage):
    first, second = (limited(storage, night, 0.5, rerun=a_record(9, **INGEST)) for night in (0, 1))
    assert (first.news, first.has_regression, second.has_regression) == ([], False, True)


def test_limits_select_by_label(storage):
    limits = [{"metric": "signal.latency_us", "labels": {"transport": "gloo", "channels": "32"}, "max": 100}]
    verdict = judged(a_record(**SIGNAL), storage, limits=limits).verdict
    assert [(alert.group, len(alert.members)) for alert in verdict.news] == [("signal over gloo", 4)]


def test_a_resumed_training_is_held_to_its_limits(storage):
    record = a_record(stages=["train"])
    record.stages[0].details["resumed_at_step"] = 8
    assert judged(record, storage, limits=[{"metric": "train.loss", "max": 0.1}]).regressed
    assert [alert.kind for alert in open_alerts(History(storage))["nightly/full"]] == ["limit"]
    assert not judged(record, storage, limits=[{"metric": "train.loss", "max": 9}]).regressed


def test_a_validation_cannot_return_a_metric_that_we_measure():
    with pytest.raises(UserCodeError, match="theirs:score returned duration_s"):
        _as_metrics({"f1": 0.5, "duration_s": 900}, "theirs:score")


def with_a_benchmark(night=0, status="completed"):
    record = a_record(night, **SIGNAL)
    record.settings["code"] = {"benchmarks": {"mine": "theirs:matmul"}}
    speed = Metric(name="matmul.tflops", value=9, unit="", better="higher")
    record.stages.append(StageResult(name="mine", status=status, metrics=[speed]))
    return record


@pytest.mark.parametrize(
    ("limit", "meant"),
    [
        ({"metric": "signal.latncy_us"}, "signal.latency_us?"),
        ({"metric": "singal.latency_us"}, "signal.latency_us?"),
        ({"metric": "matmul.tflop"}, "matmul.tflops?"),
        ({"metric": "signal.latency_us", "labels": {"transport": "glo"}}, "transport=gloo}?"),
    ],
)
def test_a_limit_that_matches_nothing_fails_the_run_until_it_is_changed(storage, limit, meant):
    first, second = (judged(with_a_benchmark(night), storage, limits=[limit | {"min": 0}]) for night in (0, 1))
    (alert,) = first.verdict.news
    assert alert.text.startswith(f"Limit not applied: alerts.limits names {limit['metric']}")
    assert alert.text.endswith(meant)
    assert (first.regressed, second.regressed, second.verdict.news) == (True, True, [])
    assert not judged(with_a_benchmark(2), storage).regressed
    assert open_alerts(History(storage)) == {}


@pytest.mark.parametrize(
    "limit",
    [
        {"metric": "train.loss"},
        {"metric": "matmul.bytes"},
        {"metric": "signal.latency_us", "labels": {"transport": "nccl"}},
    ],
)
def test_a_limit_waits_for_a_run_that_can_measure_it(storage, limit):
    assert judged(with_a_benchmark(status="skipped"), storage, limits=[limit | {"min": 0}]).verdict.alerts == []


def test_a_misspelt_limit_is_refused_before_the_run(tmp_path):
    def plan(metric):
        make_plan(Request("p2p/signal", tmp_path, None, {"alerts.limits": [{"metric": metric, "max": 1}]}, "--set"))

    with pytest.raises(InputError, match=r"no stage measures signal.latncy_us. Did you mean signal.latency_us\?"):
        plan("signal.latncy_us")
    plan("train.loss")
    plan("validation.f1")


def test_a_limit_may_name_any_score_of_a_users_workload(tmp_path):
    def plan(**train):
        limits = {"alerts.limits": [{"metric": "validation.mae", "max": 1}], "data.generated_rows": 8}
        return make_plan(Request("train/async", tmp_path, None, limits | {"train": train}, "--set"))

    with pytest.raises(InputError, match=r"no stage measures validation.mae"):
        plan(epochs=1)
    shutil.copy(ROOT / "examples/my_workload.py", tmp_path)
    assert "validate" in plan(workload="my_workload:Waves").stages


BENCHMARKS = "code.benchmarks: {mine: 'json:dumps'}"


@pytest.mark.parametrize(
    ("settings", "is_refused"),
    [
        ("LIMITS", True),
        (f"{BENCHMARKS}\np2p/signal: {{LIMITS}}", True),
        (f"{BENCHMARKS}\nLIMITS", False),
        (f"nightly: {{{BENCHMARKS}}}\nLIMITS", False),
    ],
)
def test_a_limit_on_an_unknown_metric_is_refused_unless_a_benchmark_may_measure_it(tmp_path, settings, is_refused):
    (tmp_path / "nighttrain.yaml").write_text(settings.replace("LIMITS", "alerts.limits: [{metric: speed, min: 1}]"))
    with pytest.raises(InputError, match="no stage measures speed") if is_refused else nullcontext():
        make_plan(Request("p2p/signal", tmp_path))


@pytest.mark.parametrize("is_measured", [True, False])
def test_a_limit_on_an_occasional_metric_waits_for_a_reading_and_then_must_match_it(storage, is_measured):
    record = a_record(stages=["train"], times={} if is_measured else {"train.step_s*": None})
    limit = {"metric": "train.step_s", "labels": {"mode": "asnyc"}, "max": 9}
    assert judged(record, storage, limits=[limit]).regressed == is_measured


def test_every_built_in_metric_can_have_a_limit():
    for stage in released().stages[:-1] + a_record().stages:
        assert {METRICS.stage_of[metric.name] for metric in stage.metrics} == {stage.name}


@pytest.mark.parametrize("bounds", [{}, {"min": 2, "max": 1}])
def test_a_limit_that_means_nothing_is_refused(bounds):
    with pytest.raises(ValidationError, match="the limit on x"):
        AlertSettings(limits=[{"metric": "x", **bounds}])


def test_a_usual_metric_that_vanishes_is_told_once_until_it_returns(storage):
    a_history(storage, 6, **SIGNAL)
    gone = [judged(a_record(night, times={"*shm*": None}, **SIGNAL), storage).verdict for night in (6, 7)]
    assert [(alert.kind, alert.group, len(alert.members)) for alert in gone[0].news] == [
        ("vanished", "signal over shm", 12)
    ]
    assert (gone[1].news, len(gone[1].alerts), gone[1].has_regression) == ([], 1, False)
    assert [alert.state for alert in judged(a_record(8, **SIGNAL), storage).verdict.news] == ["recovered"]


def test_a_metric_that_is_not_a_number_has_vanished(storage):
    a_history(storage, 6, **INGEST)
    record = a_record(6, times={"ingest.rows_per_s*": float("nan")}, **INGEST)
    assert [alert.kind for alert in judged(record, storage).verdict.news] == ["vanished"]


def test_what_the_user_left_out_has_not_vanished(storage):
    a_history(storage, 6, **SIGNAL)
    record = a_record(6, times={"*shm*": None}, **SIGNAL)
    record.settings["p2p"]["transports"] = ["gloo"]
    assert judged(record, storage).verdict.alerts == []


def test_nights_that_never_ran_are_told_once_even_across_a_crash(storage):
    judged(scheduled(0), storage)
    store(scheduled(2).model_copy(update={"status": "crashed"}), storage)
    assert judged(a_record(3.5, **INGEST), storage).verdict.news == []  # started by hand
    (alert,) = judged(scheduled(4), storage).verdict.news
    assert alert.title == "nightly/full left no record of 2 scheduled runs, 2026-03-02 04:00 to 2026-03-04 04:00 UTC"
    assert judged(scheduled(5), storage).verdict.news == []


def test_a_new_schedule_and_summer_time_miss_nothing(storage):
    judged(scheduled(0), storage)
    paris = {"cron": "0 5 * * *", "timezone": "Europe/Paris"}
    for night in (26, 27, 28 - 1 / 24, 29 - 1 / 24):  # the clocks go forward on 29 March
        assert judged(scheduled(night, **paris), storage).verdict.news == []


def test_a_dead_scheduler_shows_without_a_run(storage):
    judged(scheduled(0), storage)
    assert overdue(History(storage), "nightly/full", FIRST_NIGHT + timedelta(days=1, minutes=10)) is None
    assert "3 scheduled runs" in overdue(History(storage), "nightly/full", FIRST_NIGHT + timedelta(days=3.5)).title


def retried(record, on_night):
    return record.model_copy(update={"attempt": 2, "started_at": FIRST_NIGHT + timedelta(days=on_night)})


def test_retrying_an_old_night_makes_no_later_one_missing(storage):
    nights = [judged(scheduled(night), storage) for night in range(4)]
    assert judged(retried(nights[1], 3.5), storage).verdict.news == []
    assert overdue(History(storage), "nightly/full", FIRST_NIGHT + timedelta(days=3.6)) is None
    assert judged(scheduled(4), storage).verdict.news == []


def test_an_old_figure_that_a_retry_takes_over_recovers_nothing(storage):
    good = a_history(storage, 8, **INGEST)[-1]
    good.stages[0].started_at = good.started_at
    assert judged(a_record(8, times={"ingest.rows_per_s*": 0.4}, **INGEST), storage).verdict.has_regression
    verdict = judged(retried(good, 8.5), storage).verdict
    assert (verdict.news, verdict.has_regression) == ([], True)


def test_a_limit_that_is_met_under_new_conditions_is_no_longer_listed(storage):
    limited(storage, 0, 0.5)
    assert open_alerts(History(storage))
    mended = a_record(1, **INGEST)
    mended.settings["ingest"]["image_size"] = 160
    judged(mended, storage, limits=FLOOR)
    assert open_alerts(History(storage)) == {}
