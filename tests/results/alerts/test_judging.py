import pytest

from nighttrain.record import Failure, Metric, StageResult
from nighttrain.results.alerts import judge
from nighttrain.results.alerts.open_alerts import accept, open_alerts
from nighttrain.results.history import History
from nighttrain.results.settings import AlertSettings
from nighttrain.results.trends import trends_in
from nighttrain.stages import METRICS
from tests.support.records import SLOW_DECODING, a_history, a_record, judged, store

INGEST = {"stages": ["ingest"]}


def ingest_night(storage, night, rate=1.0, noise=0.02, **options):
    return judged(
        a_record(night, times={"ingest.rows_per_s*": rate}, noise=noise, **INGEST), storage, **options
    ).verdict


def told(verdict):
    return [(alert.kind, alert.state) for alert in verdict.news]


def test_too_little_history_gives_no_verdict(storage):
    a_history(storage, 4, **INGEST)
    verdict = ingest_night(storage, 4, rate=0.1)
    assert verdict.summary == "Too little history for a verdict: 4 of the 5 comparable runs that it takes"
    assert (verdict.alerts, verdict.judged, verdict.detectable) == ([], 0, {})


def test_a_quiet_night_reruns_nothing_and_does_not_count_itself(storage):
    a_history(storage, 5)
    tonight = store(a_record(5), storage)
    verdict = judge(tonight, storage, AlertSettings(), METRICS, pytest.fail)
    assert (verdict.summary, verdict.news, verdict.has_regression) == ("No change in 59 series", [], False)
    assert 0.03 < verdict.detectable["ingest.rows_per_s{loader=tuned}"] < 0.1
    assert len(trends_in(History(storage), tonight)[0].points) == 6


def test_slow_decoding_on_a_noisy_machine_is_confirmed_and_explained(place):
    good = a_history(place, 7, noise=0.08, **INGEST)[-1]
    slow = a_record(7, noise=0.08, times=SLOW_DECODING, **INGEST)
    slow.stage("ingest").details["decoder"] = "pillow"
    slow.environment["packages"]["pillow"] = "12.0.0"
    slow.settings["storage"]["uri"], slow.settings["p2p"]["depth"] = "elsewhere", 4
    verdict = judged(slow, place).verdict

    (alert,) = verdict.news
    assert (alert.kind, alert.stage, alert.confirmation) == ("regression", "ingest", "confirmed")
    assert alert.size == pytest.approx(-0.5, abs=0.1)
    assert (alert.last_good_run, alert.first_bad_run, alert.first_bad_at) == (good.run_id, slow.run_id, slow.started_at)
    assert list(map(str, alert.differences)) == ["decoder compiled → pillow", "pillow 11.3.0 → 12.0.0"]
    assert alert.finer.startswith("ingest.operator_ms_per_row (operator decode) rose")
    assert verdict.has_regression
    assert "decoder compiled → pillow" in "\n".join(verdict.lines())


def test_a_dip_that_the_rerun_does_not_repeat_is_listed_and_not_sent(storage):
    a_history(storage, 10, **INGEST)
    verdict = ingest_night(storage, 10, rate=0.5, rerun=a_record(99, **INGEST))
    assert [(alert.state, alert.confirmation) for alert in verdict.alerts] == [("suspect", "not reproduced")]
    assert (verdict.news, verdict.has_regression) == ([], False)
    assert ingest_night(storage, 11).alerts == []


def test_what_is_slow_every_night_is_sent_though_every_rerun_is_fast(storage):
    a_history(storage, 30, **INGEST)
    sent = [a for night in range(30, 44) for a in ingest_night(storage, night, 0.5, rerun=a_record(99, **INGEST)).news]
    assert [(alert.confirmation, alert.first_bad_run) for alert in sent] == [("not reproduced", a_record(30).run_id)]


def test_a_failed_rerun_confirms_nothing(storage):
    a_history(storage, 10, **INGEST)
    failed = StageResult(name="ingest", failure=Failure(kind="infrastructure", message="a node died"))
    verdict = judge(
        a_record(10, times=SLOW_DECODING, **INGEST), storage, AlertSettings(), METRICS, lambda stage: failed
    )
    assert [(alert.state, alert.confirmation) for alert in verdict.alerts] == [("suspect", "not rerun")]


def test_training_cannot_be_rerun_so_the_second_night_tells(storage):
    a_history(storage, 10, stages=["train"])
    first, second = (judged(a_record(n, stages=["train"], times={"train.rows*": 0.7}), storage) for n in (10, 11))
    assert (first.verdict.news, first.verdict.summary) == ([], "1 unconfirmed suspect in 5 series")
    assert [(alert.confirmation, alert.first_bad_run) for alert in second.verdict.news] == [("not rerun", first.run_id)]


def test_all_sizes_of_a_transport_share_an_alert_and_a_stage_is_rerun_once(storage):
    a_history(storage, 10, stages=["sendrecv"])
    slow, reruns = a_record(10, stages=["sendrecv"], times={"sendrecv.latency*": 1.4}), []
    verdict = judge(slow, storage, AlertSettings(), METRICS, lambda stage: reruns.append(stage) or slow.stage(stage))
    groups = {alert.group: len(alert.members) for alert in verdict.news}
    assert (groups, reruns) == ({"sendrecv over gloo": 20, "sendrecv over shm": 10}, ["sendrecv"])


def test_one_size_alone_can_raise_an_alert_and_a_tail_cannot(storage):
    a_history(storage, 10, stages=["sendrecv"])
    times = {"sendrecv.latency_us{bytes=1024,direction=one-way*shm}": 2, "*p99*": 9}
    (alert,) = judged(a_record(10, stages=["sendrecv"], times=times), storage).verdict.alerts
    assert "bytes 1024" in alert.title
    assert (len(alert.members), alert.state) == (1, "open")


@pytest.mark.parametrize(
    ("name", "stated", "is_sent"),
    [
        ("disks.read_s", {}, True),
        ("disks.read_s", {"role": "detail"}, False),
        ("disks.read_p99_s", {}, False),
        ("disks.read_p99_s", {"role": "watched"}, True),
        ("cluster.boot_s", {}, True),
    ],
)
def test_a_metric_says_whether_it_raises_alerts(storage, name, stated, is_sent):
    for night, value in enumerate([1] * 8 + [3] * 2):
        record, metric = a_record(night, stages=[]), Metric(name=name, value=value, unit="s", better="lower", **stated)
        record.stages = [StageResult(name="disks", metrics=[metric])]
        judged(record, storage)
    assert record.regressed == is_sent


def test_it_is_sent_once_stays_listed_recovers_and_can_come_back(storage):
    a_history(storage, 10, **INGEST)
    rates = [0.6, 0.6, 0.6, 0.85, 0.85, 1, 0.6]
    verdicts = [ingest_night(storage, night, rate) for night, rate in enumerate(rates, 10)]
    raised, recovered = [("regression", "open")], [("regression", "recovered")]
    assert list(map(told, verdicts)) == [raised, [], [], [], [], recovered, raised]
    assert [verdict.has_regression for verdict in verdicts] == [rate < 1 for rate in rates]
    assert len({verdict.alerts[0].id for verdict in verdicts[:6]}) == 1
    assert verdicts[4].alerts[0].size == pytest.approx(-0.15, abs=0.04)
    changes = trends_in(History(storage), History(storage).find("latest"))[0].changes
    assert [(change.index, change.worse) for change in changes if change.worse] == [(10, True), (16, True)]


def test_a_second_step_is_sent_but_a_drift_that_goes_on_is_not(storage):
    a_history(storage, 20, noise=0.004, **INGEST)
    drift = [ingest_night(storage, 20 + n, 0.99**n, noise=0.004) for n in range(16)]
    assert list(filter(None, map(told, drift))) == [[("regression", "open")]]
    assert drift[-1].alerts[0].size < -0.1
    assert told(ingest_night(storage, 36, 0.5, noise=0.004)) == [("regression", "open")]


def test_an_accepted_level_is_the_new_baseline(storage):
    a_history(storage, 10, **INGEST)
    (alert,) = ingest_night(storage, 10, 0.6).news
    assert open_alerts(History(storage)) == {"nightly/full": [alert]}
    accept([History(storage)], [alert.id[:4]])
    assert open_alerts(History(storage)) == {}
    assert not any(ingest_night(storage, night, 0.6).has_regression for night in range(11, 16))
    (again,) = ingest_night(storage, 16, 0.45).news
    assert again.size == pytest.approx(-0.25, abs=0.05)


def test_an_alert_outlives_failed_crashed_and_other_runs(storage):
    a_history(storage, 10, **INGEST)
    ingest_night(storage, 10, 0.6)
    failed = a_record(11, **INGEST)
    failed.stages[0].status = "failed"
    assert judged(failed, storage).verdict.summary == "1 open regression; not judged: ingest"
    store(a_record(12, times={"ingest.rows_per_s*": 0.6}, **INGEST), storage, remembered=False)
    laptop = a_record(13, **INGEST)
    laptop.environment["cpus"] = 2
    assert judged(laptop, storage).verdict.alerts == []
    assert len(open_alerts(History(storage))["nightly/full"]) == 1
    verdict = ingest_night(storage, 14, 0.6)
    assert (verdict.has_regression, verdict.news) == (True, [])


def test_a_regression_stays_open_for_longer_than_the_baseline_and_a_crowd_of_rehearsals(storage, monkeypatch):
    monkeypatch.setattr("nighttrain.results.stage_history.NIGHTS_KEPT", 8)
    monkeypatch.setattr("nighttrain.results.alerts.open_alerts.RUNS_OF_A_KIND", 3)

    def real(night, rate):
        record = a_record(night, times={"ingest.rows_per_s*": rate}, **INGEST)
        return judged(record.model_copy(update={"emulated": False}), storage)

    assert [real(night, 1 if night < 8 else 0.6).regressed for night in range(20)] == [False] * 8 + [True] * 12
    assert not any(judged(a_record(night, **INGEST), storage).regressed for night in range(20, 25))
    assert [alert.kind for alert in open_alerts(History(storage))["nightly/full"]] == ["regression"]
    assert real(25, 0.6).regressed


def test_a_figure_in_another_unit_neither_raises_nor_closes_an_alert(storage):
    def night(number, value, unit):
        record = a_record(number, stages=[])
        record.stages = [StageResult(name="mine", metrics=[Metric(name="t", value=value, unit=unit, better="lower")])]
        record.verdict = judge(record, storage, AlertSettings(), METRICS, record.stage)
        return store(record, storage)

    assert not any(night(number, 2, "s").verdict.alerts for number in range(6))
    assert not any(night(number, 2000, "ms").verdict.alerts for number in range(6, 12))
    assert night(12, 4000, "ms").regressed
    assert all(night(number, 0.07, "min").regressed for number in range(13, 16))


def trained(storage, night, rate=1.0, status="completed", **recipe):
    record = a_record(night, stages=["train", "validate"], times={"train.rows*": rate})
    record.stages[0].status = status
    record.stages[0].details = {"recipe": {"image_size": 64, "augmentation": "light"} | recipe}
    if status == "failed":
        record.stages[0].details = {}
    return judged(record, storage).verdict


@pytest.mark.parametrize("other", [{"image_size": 32}, {"augmentation": "imagenet"}, {"weights_revision": "b"}])
def test_what_training_chose_by_itself_starts_a_series(storage, other):
    for night in range(5):
        trained(storage, night)  # as the first release, which kept no revision
    assert trained(storage, 5, weights_revision="a").judged == 8
    assert trained(storage, 6, **({"weights_revision": "a"} | other)).judged == 0
    assert trained(storage, 7, weights_revision="a").judged == 8


def test_an_alert_is_listed_once_though_later_trainings_record_more_or_less(storage):
    for night in range(10):
        trained(storage, night, 1 if night < 8 else 0.5)
    assert trained(storage, 10, status="failed").has_regression
    assert trained(storage, 11, 0.5, weights_revision="a").has_regression
    assert len(open_alerts(History(storage))["nightly/full"]) == 1
    assert not trained(storage, 12, weights_revision="a").has_regression
    assert open_alerts(History(storage)) == {}


def test_a_second_attempt_does_not_send_it_again(storage):
    a_history(storage, 10, **INGEST)
    assert ingest_night(storage, 10, 0.6).news
    again = a_record(10, times={"ingest.rows_per_s*": 0.6}, **INGEST).model_copy(update={"attempt": 2})
    verdict = judged(again, storage).verdict
    assert (verdict.has_regression, verdict.news) == (True, [])


def test_an_improvement_is_told_once_and_a_slowdown_after_it_is_found(storage):
    a_history(storage, 10, **INGEST)
    verdicts = [ingest_night(storage, night, rate) for night, rate in enumerate([2, 2, 2, 1.6], 10)]
    assert list(map(told, verdicts)) == [[], [("improvement", "noted")], [], [("regression", "open")]]
    assert not verdicts[1].has_regression


def test_a_speed_up_that_was_never_judged_hides_no_slowdown(storage):
    a_history(storage, 15, **INGEST)
    a_history(storage, range(15, 19), times={"ingest.rows_per_s*": 2}, **INGEST)
    assert told(ingest_night(storage, 19, 1.6)) == [("regression", "open"), ("improvement", "noted")]


def test_a_small_change_names_what_changed_near_its_first_night(storage):
    a_history(storage, 40, **INGEST)
    for night in range(40, 58):
        record = a_record(night, times={"ingest.rows_per_s*": 0.945}, **INGEST)
        record.environment |= {"driver": "580.1", "git_commit": f"commit {night}"}
        if news := judged(record, storage).verdict.news:
            break
    assert night > 41
    assert "driver" in [difference.what for difference in news[0].differences]


def test_a_series_with_gaps_is_judged_on_the_nights_that_it_has(storage):
    for night in range(16):
        store(a_record(night, times={"ingest.rows_per_s*": None} if night % 2 else None, **INGEST), storage)
    (alert,) = ingest_night(storage, 16, 0.6).news
    assert alert.last_good_run == a_record(14).run_id


def test_small_and_ignored_changes_raise_nothing(storage):
    a_history(storage, 10, **INGEST)
    slow = a_record(10, times=SLOW_DECODING, **INGEST)
    for settings in (AlertSettings(min_change=0.6), AlertSettings(ignore=["ingest.rows_per_s"])):
        assert judge(slow, storage, settings, METRICS, pytest.fail).alerts == []


def test_a_damaged_record_is_named_in_the_verdict(storage, tmp_path):
    broken = a_history(storage, 7, **INGEST)[3]
    (tmp_path / "runs" / broken.run_id / "attempts/1/record.json").write_text("{")
    verdict = ingest_night(storage, 7)
    assert verdict.summary == "No change in 3 series"
    assert broken.run_id in verdict.lines()[-1]


def test_a_users_own_stage_is_judged_and_one_without_metrics_does_no_harm(storage):
    for night in range(8):
        record = a_record(night, stages=[])
        own = Metric(name="queue_depth", value=4.0 * (night == 7), unit="", better="lower")
        record.stages = [StageResult(name="mine", metrics=[own]), StageResult(name="silent")]
        record.verdict = judge(record, storage, AlertSettings(), METRICS, record.stage)
        store(record, storage)
    (alert,) = record.verdict.news
    assert alert.text == "Regression in mine: queue_depth rose from 0 to 4 (confirmed)"


def test_cores_that_share_no_cache_are_no_news_unless_it_lasts(storage):
    def night(number, apart):
        times = {f"signal.latency_us{{channels={channels},*shm}}": 3.5 for channels in (1, 4) if apart}
        return judged(a_record(number, times=times, stages=["signal"]), storage).verdict.news

    a_history(storage, 30, stages=["signal"])
    assert not any(night(number, apart) for number, apart in enumerate([True, False, True, True, False], 30))
    [alert] = [alert for number in range(35, 50) for alert in night(number, apart=True)]
    assert (alert.kind, alert.group) == ("regression", "signal over shm")
