"""Student's t on the log ratios of paired runs, looked at after each pair. docs/ab.md explains the rules."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from nighttrain.common.text import did_you_mean
from nighttrain.record import Better, Failure, RunRecord
from nighttrain.results.ab.model import AbResult, MetricChange, Outcome
from nighttrain.results.compare import comparable_metrics, compare
from nighttrain.results.series import Series, bounded
from nighttrain.results.settings import AbSettings, AlertSettings

CONFIDENCE = 0.95
FALSE_SLOWER = 0.02
"""The chance that identical code is called slower, over all metrics and all looks."""
LOOKS = 6
"""Looks share most of their data, so any number of them costs about as much as this many independent ones."""
FEWEST_PAIRS = 4
LARGEST_LOG = 100

Pair = tuple[RunRecord, RunRecord]


class Estimate(NamedTuple):
    change: float | None
    interval: tuple[float, float] | None
    verdict: Outcome


def fewest_pairs(metrics: int) -> int:
    """A metric with two speeds has a chance of 4^-n that A always got the fast one, and B the slow. No t sees that."""
    return max(FEWEST_PAIRS, math.ceil(math.log(10 * max(metrics, 1), 4)))


def estimate(a: Sequence[float], b: Sequence[float], better: Better, margin: float, among: int) -> Estimate:
    """For one of `among` metrics, any of which could be called slower."""
    values = np.array([[*map(bounded, side)] for side in (a, b)])
    if not (pairs := len(a)):
        return Estimate(None, None, "unsure")
    is_positive = bool((values > 0).all())
    scale = np.abs(values[0]).mean() or np.abs(values[1]).mean() or 1  # where there is no logarithm
    values = np.log(values) if is_positive else values / scale
    differences = values[1] - values[0]
    mean = float(differences.mean())

    def relative(difference: float) -> float:
        return math.expm1(min(difference, LARGEST_LOG)) if is_positive else difference

    if pairs < 2:
        return Estimate(relative(mean), None, "unsure")
    paired, pooled = differences.var(ddof=1), values.var(axis=1, ddof=1).sum()
    reach = _reach(paired, pairs, pairs - 1, (1 - CONFIDENCE) / 2)
    change, low, high = relative(mean), relative(mean - reach), relative(mean + reach)
    # Differences cancel a drift. Without one, each side's own spread says the same with twice the degrees of freedom.
    chance = FALSE_SLOWER / (max(among, 1) * LOOKS)
    noise = min(_reach(paired, pairs, pairs - 1, chance), _reach(pooled, pairs, 2 * pairs - 2, chance))
    verdict: Outcome = "unsure"
    if pairs >= fewest_pairs(among):
        if -margin <= low and high <= margin:
            verdict = "same"
        elif abs(change) > margin and abs(mean) > noise:
            verdict = "faster" if (change > 0) == (better == "higher") else "slower"
    return Estimate(change, (low, high), verdict)


def _reach(variance: float, pairs: int, freedom: int, chance: float) -> float:
    """How far the mean strays to one side with this chance."""
    return float(stdtrit(freedom, 1 - chance)) * math.sqrt(variance / pairs)


def verdict_of(metrics: Sequence[MetricChange], margin: float) -> Outcome:
    """Of the deciding metrics. A gain in one never makes up for a loss in another."""
    verdicts = {metric.verdict for metric in metrics}
    if "slower" in verdicts:
        return "slower"
    if "faster" in verdicts and all(_is_no_worse(metric, margin) for metric in metrics):
        return "faster"
    return "same" if verdicts == {"same"} else "unsure"


def _is_no_worse(metric: MetricChange, margin: float) -> bool:
    if metric.verdict != "unsure" or metric.interval is None:
        return metric.verdict != "unsure"
    low, high = metric.interval
    return low >= -margin if metric.better == "higher" else high <= margin


def decide(result: AbResult, pairs: Sequence[Pair], settings: AbSettings, alerts: AlertSettings) -> None:
    """Brings the result up to date with the pairs so far. It gets a reason if no further pair would help."""
    last = compare(*pairs[-1], settings.margin)
    result.pairs, result.differences = len(pairs), last.other_conditions + last.differences
    result.metrics = _changes(pairs, settings, alerts)
    result.verdict = verdict_of(result.deciding, settings.margin)
    if unmatched := [one for one in settings.metrics if not any(_matches(record, one) for record, _ in pairs)]:
        known = {metric.name for metric in result.metrics}
        message = f"ab.metrics: A measures no {unmatched[0]}.{did_you_mean(unmatched[0], known)}"
        result.stop("A metric that was asked for is missing", Failure(kind="input", message=message))
    elif (needed := fewest_pairs(len(result.deciding))) > settings.max_pairs:
        message = f"ab.max_pairs: {len(result.deciding)} metrics need {needed} pairs. Raise it, or set ab.metrics."
        result.stop("Too few pairs are allowed", Failure(kind="input", message=message))
    elif not result.deciding:
        result.stop("No metric decides. Name some in ab.metrics")
    elif result.verdict == "unsure" and all(one.verdict != "unsure" or not one.b for one in result.deciding):
        result.stop("B does not measure every metric that decides. Name those that do in ab.metrics")


def _matches(record: RunRecord, pattern: str) -> bool:
    return any(Series.of(stage.name, one).matches([pattern]) for stage in record.stages for one in stage.metrics)


def _changes(pairs: Sequence[Pair], settings: AbSettings, alerts: AlertSettings) -> list[MetricChange]:
    """Of each metric that A measures. One that B has lost stays unsure, and so cannot pass for the same."""
    found: dict[tuple[str, str, str], MetricChange] = {}
    readings = [(comparable_metrics(a), comparable_metrics(b)) for a, b in pairs]
    for of_a, of_b in readings:
        for key, (series, metric) in of_a.items():
            if key not in found:
                whole = Series.of(series.stage, metric)
                is_usual = 2 * sum(key in others for others, _ in readings) > len(pairs)
                is_watched = whole.raises_alerts and not alerts.ignores(whole)
                is_wanted = whole.matches(settings.metrics) if settings.metrics else is_watched
                is_named = whole.key in settings.metrics or whole.metric in settings.metrics  # and not by a wildcard
                found[key] = MetricChange(
                    stage=series.stage,
                    name=series.metric,
                    series=series.key,
                    unit=series.unit,
                    better=series.better,
                    a=[],
                    b=[],
                    decides=is_named or (is_wanted and is_usual),
                )
            if key in of_b:
                found[key].a.append(metric.value)
                found[key].b.append(of_b[key][1].value)
    deciding = sum(one.decides for one in found.values())
    for one in found.values():
        among = deciding if one.decides else len(found)
        one.change, one.interval, one.verdict = estimate(one.a, one.b, one.better, settings.margin, among)
    return list(found.values())
