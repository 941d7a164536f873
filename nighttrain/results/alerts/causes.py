"""What may have caused a change: what differs from the last good night, and which finer metric moved with it."""

import statistics
from itertools import pairwise
from typing import Any

from nighttrain.common.verdict import Alert, Difference
from nighttrain.record import GPU_UUIDS
from nighttrain.results.facts import differences
from nighttrain.results.series import Series
from nighttrain.results.stage_history import StageHistory, StageRun
from nighttrain.results.wording import movement, relative_change

STEADY_NIGHTS = 10
NEARBY_NIGHTS = 3
MOVED_DEVIATIONS = 2.5


def alert_since(runs: list[StageRun], onset: int, lead: Series, sharp: bool = True, **fields: Any) -> Alert:
    """An alert on the last of the runs, whose first bad night is at `onset`. `sharp` if that night is certain."""
    return Alert(
        stage=lead.stage,
        group=lead.group,
        series=lead.key,
        first_bad_at=runs[onset].at,
        first_bad_run=runs[onset].run_id,
        last_good_run=runs[onset - 1].run_id if onset else "",
        raised_at=runs[-1].at,
        differences=_what_differs(runs, onset, sharp) if onset else [],
        **fields,
    )


def _what_differs(nights: list[StageRun], onset: int, sharp: bool) -> list[Difference]:
    found = differences(nights[onset - 1].facts, nights[onset].facts)
    if _gets_new_gpus_anyway(nights[max(0, onset - STEADY_NIGHTS) : onset]):
        found = [one for one in found if one.what != GPU_UUIDS]
    if not sharp:
        for near in range(max(1, onset - NEARBY_NIGHTS), min(len(nights), onset + NEARBY_NIGHTS + 1)):
            if near != onset:
                found += [one.model_copy(update={"at": nights[near].at}) for one in likely_causes(nights, near)]
    return found


def _gets_new_gpus_anyway(nights: list[StageRun]) -> bool:
    """As in a cloud, where they would be named in every alert, ahead of its cause."""
    changes = [one != other for one, other in pairwise(filter(None, (night.facts.get(GPU_UUIDS) for night in nights)))]
    return sum(changes) > len(changes) / 2


def likely_causes(nights: list[StageRun], onset: int) -> list[Difference]:
    """What changed on this night, and had stayed the same before. A daily commit is no such thing."""
    steady = [night.facts for night in nights[max(0, onset - STEADY_NIGHTS) : onset]]
    return [
        difference
        for difference in differences(steady[-1], nights[onset].facts)
        if all(one.get(difference.what) == other.get(difference.what) for one, other in pairwise(steady))
    ]


def finer_metric(nights: StageHistory, lead: Series, first: StageRun, worse: bool, min_change: float) -> str:
    """A part of the work says more than a tail does; among equals, the one that moved most clearly."""
    moved = []
    for series in nights.tonight.series.values():
        shared = series.labels.keys() & lead.labels.keys()
        if series.role not in ("part", "detail") or any(series.labels[name] != lead.labels[name] for name in shared):
            continue
        before = [night.values[series.key] for night in nights.having(series.key) if night.at < first.at]
        since = nights.values(series.key)[len(before) :]
        if len(before) < 2:
            continue
        before = before[-2 * STEADY_NIGHTS :]
        old, new = statistics.median(before), statistics.median(since)
        noise = max(1.4826 * statistics.median(abs(value - old) for value in before), min_change * abs(old), 1e-12)
        if series.is_worse(old, new) == worse and (deviations := abs(new - old) / noise) >= MOVED_DEVIATIONS:
            clearly = deviations * min(abs(relative_change(old, new) or 1), 1)
            text = movement(series.title(apart_from=lead), old, new, series.unit)
            moved.append((series.role == "part", clearly, text))
    return max(moved)[-1] if moved else ""
