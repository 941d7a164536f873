"""The metrics of a job that ran to its end: the script's own, and those that the observer measured."""

import math
import statistics
from collections import defaultdict

from nighttrain.cluster.scripts.observations import Observations
from nighttrain.cluster.scripts.observer.config import DATA, REPORTS, SAVES, STRAGGLERS
from nighttrain.cluster.scripts.status import ProcessStatus, Timings
from nighttrain.common.text import count, did_you_mean
from nighttrain.record import Better, Check, Metric, Role, Table

NOTABLE_LAG = 0.1
"""The slowest rank is named if the others wait this share of a step for it."""


def own_metrics(job: str, wanted: dict[str, Better], seen: Observations) -> tuple[list[Metric], Check]:
    """The last value of each. The driver's counts before rank 0's, and that before any other rank's."""
    sources = [seen.values[source] for source in sorted(seen.values, key=lambda rank: -1 if rank is None else rank)]
    metrics, problems = [], []
    for name, better in wanted.items():
        values = [source[name] for source in sources if name in source]
        if not values and name in seen.forwarded_values:
            values = [seen.forwarded_values[name]]
        if not values:
            problems.append(_missing(name, {*seen.forwarded_values, *(key for one in sources for key in one)}))
        elif unsound := [value for value in values if not _is_finite(value)]:
            problems.append(f"{name} ended as {unsound[0]!s:.60}, which is not a finite number.")
        else:
            metrics.append(Metric(name=f"{job}.{name}", value=float(str(values[0])), unit="", better=better))
    detail = " ".join(problems) or f"the script gave {', '.join(wanted)}"
    return metrics, Check(name="metrics", passed=not problems, detail=detail)


def _missing(name: str, given: set[str]) -> str:
    if not given:
        return f'the script gave no {name}. Pass it to ray.train.report, or print a line such as {{"{name}": 1.5}}.'
    return f"the script gave no {name}, only {', '.join(sorted(given)[:20])}.{did_you_mean(name, given)}"


def _is_finite(value: object) -> bool:
    try:
        return math.isfinite(float(str(value)))
    except ValueError:
        return False


def timed_ranks(seen: Observations) -> list[tuple[ProcessStatus, Timings]]:
    """Of the training that took the most steps, where a script has several."""
    trainings = defaultdict(list)
    for rank in sorted(seen.ranks, key=lambda rank: rank.rank or 0):
        if rank.timings:
            trainings[rank.trainer].append((rank, rank.timings))
    return max(trainings.values(), key=lambda ranks: max(rank.steps for rank, _ in ranks), default=[])


def measured(job: str, seen: Observations, seconds: float) -> list[Metric]:
    """Ranks wait for each other, so each figure is that of the rank that holds the others back."""

    def metric(name: str, value: float, unit: str, role: Role, better: Better = "lower") -> Metric:
        return Metric(name=f"{job}.{name}", value=value, unit=unit, better=better, role=role)

    ranks = timed_ranks(seen)
    if not ranks:
        return [metric("seconds", seconds, "s", "headline")]
    timings = [one for _, one in ranks]
    unseen = set(seen.missing_hooks.values())
    first_step_at = max(rank.first_step_at or 0 for rank, _ in ranks)
    metrics = [
        metric("steps_per_s", 1 / max(one.period_s for one in timings), "steps/s", "headline", "higher"),
        metric("seconds", seconds, "s", "watched"),
        metric("first_step_s", max(0, first_step_at - seen.started_at), "s", "part"),
    ]
    if DATA not in unseen and any(one.fetching_s for one in timings):
        metrics.append(metric("data_wait_share", max(one.fetching_s / one.period_s for one in timings), "", "part"))
    if not unseen & {SAVES, REPORTS}:
        metrics.append(metric("checkpoint_blocked_s", max(one.checkpoint_blocked_s for one in timings), "s", "part"))
    if not unseen & {DATA, SAVES, REPORTS}:
        metrics.append(metric("step_s", min(one.computing_s for one in timings), "s", "part"))
    if STRAGGLERS not in unseen and len(ranks) > 1:
        metrics.append(metric("slowest_rank_lag_s", slowest_rank(ranks)[1], "s", "detail"))
    return metrics


def slowest_rank(ranks: list[tuple[ProcessStatus, Timings]]) -> tuple[ProcessStatus, float]:
    """Also returns by how many seconds of each step it is behind the others."""
    *others, (slowest, timings) = sorted(ranks, key=lambda pair: pair[1].own_s)
    return slowest, timings.own_s - statistics.median(one.own_s for _, one in others)


def notes(seen: Observations, node_names: dict[str, str]) -> list[str]:
    found = seen.notes
    ranks = timed_ranks(seen)
    if not ranks:
        found.append("Steps were not measured, since no torch optimizer took two of them.")
    elif not any(one.fetching_s for _, one in ranks):
        found.append("The wait for data was not measured, since no batch came from a DataLoader or from Ray Data.")
    if len(ranks) > 1 and STRAGGLERS not in seen.missing_hooks.values():
        slowest, lag_s = slowest_rank(ranks)
        if lag_s > NOTABLE_LAG * ranks[0][1].period_s:
            place = node_names.get(slowest.node, slowest.node)
            found.append(f"The slowest is {slowest.name} on {place}, by {1000 * lag_s:,.1f} ms in each step.")
    return found


def details(seen: Observations) -> dict[str, int | None]:
    if not (ranks := timed_ranks(seen)):
        return {}
    return {
        "ranks": len(ranks),
        "steps": max(rank.steps for rank, _ in ranks),
        "checkpoints": max(one.checkpoints for _, one in ranks),
        "slowest_rank": slowest_rank(ranks)[0].rank if len(ranks) > 1 else None,
    }


def summary(job: str, seen: Observations, metrics: list[Metric], own: dict[str, Better]) -> str:
    values = {metric.name.removeprefix(f"{job}."): metric.value for metric in metrics}
    parts = [f"{name} {values[name]:,.4g}" for name in list(own)[:3] if name in values]
    if ranks := timed_ranks(seen):
        steps, checkpoints = max(rank.steps for rank, _ in ranks), max(one.checkpoints for _, one in ranks)
        parts.append(f"{count(steps, 'step')} on {count(len(ranks), 'rank')} at {values['steps_per_s']:,.3g} a second")
        if "data_wait_share" in values:
            parts.append(f"{values['data_wait_share']:.0%} of the time waiting for data")
        if checkpoints and "checkpoint_blocked_s" in values:
            parts.append(f"{values['checkpoint_blocked_s']:,.2f} s blocked by {count(checkpoints, 'checkpoint')}")
    return "; ".join(parts) or f"the command took {values['seconds']:,.1f} s"


def rank_table(job: str, seen: Observations, node_names: dict[str, str]) -> list[Table]:
    rows = [
        [
            rank.name,
            node_names.get(rank.node, rank.node),
            f"{rank.steps:,}",
            *(f"{1000 * part:,.1f}" for part in (one.period_s, one.fetching_s, one.saving_s, one.synchronising_s)),
        ]
        for rank, one in timed_ranks(seen)
    ]
    columns = ["Rank", "Node", "Steps", "Step", "Data", "Checkpoints", "Backward and report"]
    title = f"Milliseconds of each step of {job}, after the warm-up"
    return [Table(title=title, columns=columns, rows=rows)] if rows else []
