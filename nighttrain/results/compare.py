"""Two runs side by side, with the uncertainty that their samples allow."""

import math
import statistics
from typing import Literal

from pydantic import BaseModel, Field
from scipy.special import stdtrit

from nighttrain.common.run_ids import short_id
from nighttrain.common.verdict import Difference
from nighttrain.record import Better, Metric, RunRecord
from nighttrain.results.facts import differences, facts
from nighttrain.results.series import Series, bounded, conditions, is_comparable, key_of, observed
from nighttrain.results.wording import relative_change

CONFIDENCE = 0.95

Outcome = Literal["better", "worse", "within noise", "too small", "same", "no samples"]


class Change(BaseModel):
    stage: str
    series: str
    unit: str
    better: Better
    a: float
    b: float
    change: float | None
    """Relative to a; None if a is 0."""
    interval: tuple[float, float] | None
    """Of the change. None unless both have two samples or more."""
    outcome: Outcome
    is_of_a_link: bool = Field(exclude=True)


class Comparison(BaseModel):
    a: str
    b: str
    changes: list[Change] = []
    only_in_a: list[str] = []
    only_in_b: list[str] = []
    differences: list[Difference] = []
    other_conditions: list[Difference] = Field(default=[], exclude=True)
    warnings: list[str] = []


def compare(a: RunRecord, b: RunRecord, min_change: float) -> Comparison:
    result = Comparison(a=a.run_id, b=b.run_id)
    first, second = comparable_metrics(a), comparable_metrics(b)
    for key, (series, old) in first.items():
        if key in second:
            result.changes.append(_change(series, old, second[key][1], min_change))
    result.only_in_a = [series.key for key, (series, _) in first.items() if key not in second]
    result.only_in_b = [series.key for key, (series, _) in second.items() if key not in first]

    unlike: dict[str, Difference] = {}
    stages_of_b = {stage.name for stage in b.stages}
    for stage in [one.name for one in a.stages if one.name in stages_of_b]:
        before, after = _conditions(a, stage), _conditions(b, stage)
        unlike |= {one.what: one for one in differences(before, after)}
        found = differences(facts(a, a.stage(stage)), facts(b, b.stage(stage)))
        result.differences += [one for one in found if one not in result.differences and one.what not in unlike]
    if unlike:
        result.other_conditions = list(unlike.values())
        result.warnings.append(
            f"These runs had different conditions, so alerts never compare them: {'; '.join(map(str, unlike.values()))}"
        )
    result.warnings += [
        f"Left out: {stage.name} of run {short_id(record.run_id)} "
        f"({'resumed' if stage.status == 'completed' else stage.status})"
        for record in (a, b)
        for stage in record.stages
        if not is_comparable(stage)
    ]
    return result


def _conditions(record: RunRecord, stage: str) -> dict[str, str]:
    chosen = {f"train.{name}": value for name, value in observed(record, stage).items()}
    return {key: str(value) for key, value in (conditions(record, stage) | chosen).items()}


def comparable_metrics(record: RunRecord) -> dict[tuple[str, str, str], tuple[Series, Metric]]:
    """Labels that the whole stage shares are left out, so that one loader can be set against another."""
    found = {}
    for stage in filter(is_comparable, record.stages):
        shared = {
            label
            for label in ("loader", "mode", "validation")
            if len({metric.labels[label] for metric in stage.metrics if label in metric.labels}) == 1
        }
        for metric in stage.metrics:
            own = metric.model_copy(update={"labels": {k: v for k, v in metric.labels.items() if k not in shared}})
            found[stage.name, key_of(own), own.unit] = (Series.of(stage.name, own), metric)
    return found


def _change(series: Series, a: Metric, b: Metric, min_change: float) -> Change:
    difference, margin = bounded(b.value) - bounded(a.value), _margin(a.samples, b.samples)
    outcome: Outcome
    if difference == 0:
        outcome = "same"
    elif margin is None:
        outcome = "no samples"
    elif abs(difference) <= margin:
        outcome = "within noise"
    elif abs(difference) <= min_change * abs(a.value):
        outcome = "too small"
    else:
        outcome = "worse" if series.is_worse(a.value, b.value) else "better"
    interval = None
    if margin is not None and a.value:
        interval = ((difference - margin) / abs(a.value), (difference + margin) / abs(a.value))
    return Change(
        stage=series.stage,
        series=series.key,
        unit=series.unit,
        better=series.better,
        a=a.value,
        b=b.value,
        change=relative_change(a.value, b.value),
        interval=interval,
        outcome=outcome,
        is_of_a_link="transport" in series.labels,
    )


def _margin(a: list[float], b: list[float]) -> float | None:
    """Welch's interval, for the difference of two medians."""
    if min(len(a), len(b)) < 2:
        return None
    variances = [_variance_of_median([*map(bounded, samples)]) for samples in (a, b)]
    if not (total := sum(variances)):
        return 0.0
    freedom = 1 / sum((one / total) ** 2 / (len(samples) - 1) for one, samples in zip(variances, (a, b), strict=True))
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(total)


def _variance_of_median(samples: list[float]) -> float:
    """Of many samples, from their middle half: a few stalls say little about a median."""
    if len(samples) < 8:
        return statistics.variance(samples) / len(samples) * (1 if len(samples) == 2 else 1.35)
    lower, _, upper = statistics.quantiles(samples, n=4)
    return math.pi / 2 * ((upper - lower) / 1.349) ** 2 / len(samples)
