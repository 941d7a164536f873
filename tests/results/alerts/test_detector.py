import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nighttrain.results.alerts.backtest import replay
from nighttrain.results.alerts.detector import MIN_HISTORY, Detector

seeded = settings(max_examples=15, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32 - 1)


def noisy(seed, nights=60, noise=0.02):
    return 100 * np.exp(noise * np.random.default_rng(seed).standard_normal(nights))


def stepped(values, night, factor):
    return np.concatenate([values[:night], values[night:] * factor])


def alarms(values, higher_is_better=True, min_change=0.015):
    """The night of each, its first bad night, and whether it is for the worse."""
    (shifts,) = replay([list(values)], [higher_is_better], min_change)
    return [(shift.night, shift.onset, shift.worse) for shift in shifts]


@seeded
@given(seeds, st.integers(10, 59))
def test_an_alarm_uses_no_later_night(seed, cut):
    values = stepped(noisy(seed), 30, 0.94)
    assert alarms(values[:cut]) == [alarm for alarm in alarms(values) if alarm[0] < cut]


@seeded
@given(seeds, st.sampled_from([1e-9, 1e-3, 1e12]))
def test_neither_the_unit_nor_the_direction_matters(seed, scale):
    values = stepped(noisy(seed), 30, 0.9)
    assert alarms(values * scale) == alarms(values)
    assert [alarm[0] for alarm in alarms(1 / values, False)] == [alarm[0] for alarm in alarms(values)]


@seeded
@given(seeds)
def test_series_do_not_disturb_each_other(seed):
    rows = [stepped(noisy(seed + row, 25 + 9 * row), 15, 0.9).tolist() for row in range(3)] + [[]]
    together = replay(rows, [True] * 4, 0.015)
    assert [[(s.night, s.onset, s.worse) for s in shifts] for shifts in together] == [alarms(row) for row in rows]


@seeded
@given(seeds, st.integers(8, 50), st.floats(0.01, 0.6))
def test_a_large_step_is_found_in_three_nights_and_dated(seed, night, factor):
    found = [alarm for alarm in alarms(stepped(noisy(seed, night + 3), night, factor)) if alarm[0] >= night]
    assert found == [(night + 2, night, True)]


@seeded
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=30), st.booleans())
@pytest.mark.filterwarnings("error")
def test_any_finite_values_can_be_judged(values, higher_is_better):
    for night, onset, _ in alarms(values, higher_is_better):
        assert MIN_HISTORY <= onset <= night < len(values)


def test_steps_and_drifts_are_found_and_noise_is_not():
    rng, nights = np.random.default_rng(7), np.arange(70)

    def alarm_nights(worse):
        rows = np.exp(0.02 * (rng.standard_normal((150, len(nights))) + worse))
        return [[s.night for s in shifts if s.worse] for shifts in replay(rows.tolist(), [False] * 150, 0.015)]

    assert sum(map(len, alarm_nights(0))) <= 4
    assert np.mean([any(50 <= n < 60 for n in its) for its in alarm_nights(2 * (nights >= 50))]) > 0.85
    assert np.mean([any(50 <= n < 65 for n in its) for its in alarm_nights(0.2 * np.maximum(nights - 49, 0))]) > 0.9


@pytest.mark.parametrize("dip", [0.5, 0.0, -1.0])
def test_a_lone_dip_is_no_change_and_hides_none(dip):
    values = noisy(1)
    values[[20, 33]] *= dip
    assert alarms(values) == []
    assert alarms(stepped(values, 40, 0.85)) == [(42, 40, True)]


@pytest.mark.parametrize("speeds", [(2, 2, 3), (5, 9), (10, 10, 10, 12)])
def test_a_series_with_two_speeds_raises_next_to_no_alarm(speeds):
    rng = np.random.default_rng(3)
    rows = rng.choice(speeds, (40, 120)) * rng.normal(1, 0.01, (40, 120))
    assert sum(shift.worse for shifts in replay(rows.tolist(), [False] * 40, 0.015) for shift in shifts) <= 6


@pytest.mark.parametrize(("level", "nights"), [(3, 14), (5, 3)])
def test_a_series_with_two_speeds_still_shows_a_change(level, nights):
    values = np.array([3, 2, 2, 2] * 15 + [level] * nights) * noisy(5, 60 + nights, 0.01)
    assert alarms(values, higher_is_better=False) == [(59 + nights, 60, True)]


def test_a_constant_series_alarms_only_for_a_change_that_matters():
    assert alarms([50.0] * 60) == []
    assert alarms([50.0] * 30 + [49.5] * 30) == []
    assert alarms([50.0] * 30 + [49.5] * 30, min_change=0.005) == [(32, 30, True)]
    assert alarms([50.0] * 30 + [49.0] * 30) == [(32, 30, True)]


def test_zeros_counts_and_negative_values():
    assert alarms([0.0] * 20 + [3.0] * 5, higher_is_better=False) == [(22, 20, True)]
    assert alarms([0, 0, 1, 0, 0, 0, 0, 1, 0, 0] * 4 + [1, 1, 0], higher_is_better=False) == []
    assert alarms(stepped(-noisy(2), 30, 1.3)) == [(32, 30, True)]
    assert alarms(stepped(noisy(2), 30, 0)) == [(32, 30, True)]


@pytest.mark.parametrize("nights_later", [2, 3, 6])
def test_a_slowdown_soon_after_a_big_speed_up(nights_later):
    values = stepped(stepped(noisy(3, noise=0.01), 30, 2), 30 + nights_later, 0.9)
    assert [alarm[1:] for alarm in alarms(values)] == [(30, False), (30 + nights_later, True)]


def test_the_smallest_detectable_change_follows_the_noise():
    rows = [noisy(4, noise=0.1).tolist(), noisy(4, noise=0.02).tolist(), [7.0] * 60, [0.0] * 60, [7.0] * MIN_HISTORY]
    loud, quiet, constant, zero, young = Detector(rows, [True] * 5, 0.015).detectable()
    assert (loud, quiet) == pytest.approx((0.19, 0.042), rel=0.2)
    assert (constant, zero, young) == (0.015, None, None)
