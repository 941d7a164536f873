import numpy as np
import pytest

from benchmarks import alerts as simulation


def test_the_simulation_sees_a_real_change():
    ingest = simulation.watched_series()["ingest"]
    nights = simulation.simulate(np.random.default_rng(5), ingest, 25, worse=lambda night: 20 * (night >= 20))
    assert [night for night, (sent, _) in enumerate(nights) if sent] == [20]


@pytest.mark.slow
@pytest.mark.extended
def test_under_one_false_alert_in_a_hundred_nights():
    assert simulation.false_alerts(seed=77, teams=20, nights=100) < 1
