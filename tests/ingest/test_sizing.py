import pytest

from nighttrain.ingest.settings import IngestSettings, SizingSettings
from nighttrain.ingest.sizing.model import Supply, costs
from nighttrain.ingest.sizing.stage import advise
from nighttrain.ingest.sizing.trials import Trial, Trials
from tests.support.data import layout_of


def advice(rates, needed, checked, **settings):
    measured = [Trial(nodes, rate, 120, []) for nodes, rate in enumerate(rates, 1)]
    trials = Trials(measured, Supply.fit(*rates), needed, Trial(*checked, None, []))
    return advise(
        trials, layout_of("autoscaling"), SizingSettings(**settings), IngestSettings(accelerator_rows_per_s=200)
    )


def test_supply_follows_amdahls_law_and_noise_promises_nothing():
    assert Supply.fit(100, 180).rows_per_s(4) == pytest.approx(300)
    assert (Supply.fit(100, 180).nodes_for(299), Supply.fit(100, 180).nodes_for(901)) == (4, None)
    assert Supply.fit(100, 230).rows_per_s(4) == pytest.approx(400)
    assert Supply.fit(100, 90).nodes_for(101) is None


def test_autoscaling_wins_once_idle_nodes_cost_more_than_the_trainers_wait():
    def cost(other_h):
        return costs(data_per_hour=4, rest_per_hour=60, loading_h=1, other_h=other_h, ramp_h=0.1, idle_h=0.1)

    assert cost(0) == pytest.approx((4, 10, 1.6))
    assert cost(1.6).fixed == pytest.approx(cost(1.6).autoscaling)
    assert cost(3).autoscaling < cost(3).fixed


def test_advice_is_marked_as_run_or_extrapolated():
    run = advice([100, 200], 4, (4, 385), prices={"data": 1, "g4dn.12xlarge": 40})
    assert (run.status, run.summary) == ("completed", "use 4 data nodes (measured: 4 nodes kept the trainers 96% busy)")
    assert "A fixed group is cheaper" in run.notes[-1]
    beyond = advice([50, 100], 8, (4, 198))
    assert (beyond.details["data_nodes"], "extrapolated" in beyond.summary) == (8, True)
    assert "sizing.prices" in beyond.notes[-1]
    assert advice([100, 200], 4, (4, 355)).details["data_nodes"] == 5
    assert "no number of data nodes" in advice([100, 105], None, (4, 108)).summary


def test_a_prediction_that_the_run_refutes_fails_the_stage():
    assert "predicted 400 rows/s for 4 nodes and measured 250" in advice([100, 200], 4, (4, 250)).failure.message


def test_a_run_that_meets_the_target_outweighs_a_model_that_never_would():
    assert advice([250, 290], None, (4, 365)).details["data_nodes"] == 4
