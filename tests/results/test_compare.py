import numpy as np
import pytest

from nighttrain.record import Metric, StageResult
from nighttrain.results.compare import compare
from tests.support.records import a_record

EMPTY = a_record(stages=[])


def run_with(samples, loader="tuned"):
    metric = Metric.median("ingest.rows_per_s", samples, "rows/s", "higher", loader=loader)
    return EMPTY.model_copy(update={"stages": [StageResult(name="ingest", metrics=[metric])]})


@pytest.mark.parametrize(
    ("a", "b", "outcome"),
    [
        ([99, 100, 101], [79, 80, 81], "worse"),
        ([99, 100, 101], [119, 120, 121], "better"),
        ([80, 100, 120], [70, 90, 110], "within noise"),
        ([100, 100, 100], [101, 101, 101], "too small"),
        ([100], [50], "no samples"),
        ([0, 0], [0, 0], "same"),
        ([0, 0], [5, 5], "better"),
    ],
)
def test_a_change_counts_only_beyond_the_noise_of_the_samples(a, b, outcome):
    (change,) = compare(run_with(a), run_with(b), 0.015).changes
    assert change.outcome == outcome


@pytest.mark.parametrize("samples", [3, 10, 50])
def test_the_interval_holds_the_true_change_about_95_times_in_100(samples):
    rng, held = np.random.default_rng(samples), 0
    for _ in range(300):
        a, b = (run_with(rng.normal(level, 3, samples).tolist()) for level in (100, 95))
        low, high = compare(a, b, 0.015).changes[0].interval
        held += low <= -0.05 <= high
    assert 0.91 <= held / 300 <= 0.99


def test_two_loaders_can_be_compared_with_a_warning():
    a, b = run_with([99, 100, 101]), run_with([49, 50, 51], loader="torch").model_copy(deep=True)
    b.settings["ingest"]["loader"], b.environment["git_commit"] = "torch", "new"
    comparison = compare(a, b, 0.015)
    assert comparison.changes[0].change == -0.5
    assert comparison.warnings == [
        "These runs had different conditions, so alerts never compare them: ingest.loader tuned → torch"
    ]
    assert list(map(str, comparison.differences)) == ["git commit 0123456789ab → new"]


def test_a_failed_stage_is_left_out_and_named():
    a, b = a_record(0, stages=["ingest"]), a_record(1, stages=["ingest"])
    b.stages[0].status = "failed"
    comparison = compare(a, b, 0.015)
    assert (comparison.changes, len(comparison.only_in_a)) == ([], 9)
    assert comparison.warnings == [f"Left out: ingest of run {b.run_id[-8:]} (failed)"]
