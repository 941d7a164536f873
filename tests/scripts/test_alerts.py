"""A job's figures are judged as a built-in stage's are."""

import pytest

from nighttrain.record import Metric, StageResult
from nighttrain.results.alerts import judge
from nighttrain.results.settings import AlertSettings
from nighttrain.stages import METRICS
from nighttrain.storage import Location
from tests.support.records import a_record, store


@pytest.fixture
def night(tmp_path):
    storage = Location(uri=str(tmp_path))

    def run(number, rate=100, limits=(), **changes):
        record = a_record(number, stages=[])
        job = {"run": "python train.py", "env": {}, "metrics": {"loss": "lower"}} | changes
        rate *= 1 + number % 3 / 100
        metrics = [Metric(name="mine.steps_per_s", value=rate, unit="steps/s", better="higher", role="headline")]
        metrics += [Metric(name=f"mine.{name}", value=1, unit="", better="lower") for name in job["metrics"]]
        record.settings["jobs"], record.stages = {"mine": job}, [StageResult(name="mine", metrics=metrics)]
        record.verdict = judge(record, storage, AlertSettings(limits=limits), METRICS, record.stage)
        return store(record, storage).verdict

    for number in range(12):
        assert not run(number).alerts
    return run


def test_a_slower_job_is_confirmed_and_its_changed_variable_is_named(night):
    [alert] = night(12, rate=50, env={"NCCL_P2P_DISABLE": "1"}).alerts
    assert (alert.stage, alert.state, alert.confirmation) == ("mine", "open", "confirmed")
    assert [one.what for one in alert.differences] == ["job.env.NCCL_P2P_DISABLE"]


def test_another_command_starts_a_baseline(night):
    verdict = night(12, rate=50, run="python train.py --batch-size 512")
    assert (verdict.alerts, verdict.judged) == ([], 0)


def test_a_metric_that_the_user_took_out_has_not_vanished(night):
    assert not night(12, metrics={}).alerts


def test_a_limit_on_something_that_the_job_did_not_measure_is_broken(night):
    [alert] = night(12, limits=[{"metric": "mine.data_wait_share", "max": 0.1}]).alerts
    assert (alert.kind, alert.stage, "did not measure" in alert.title) == ("limit", "mine", True)
