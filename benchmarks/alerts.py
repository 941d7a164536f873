"""False alerts of a whole nightly, and how soon real changes are sent, on simulated nights.

    python -m benchmarks.alerts [--seed N] [--teams N] [--nights N] [--trials N] [--noise KIND…]

Each team has a history of its own, from its first night on, and every night goes through the judge's own code. Each
group of series has one of four kinds of noise. Half of its variance is common to the group, and half of each part
lasts the night, so a rerun repeats it. A package changes, to no effect, on one night in ten.
Exits 1 at one false alert in 100 nights or more.
"""

import argparse
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import product

import numpy as np

from nighttrain.common.verdict import Alert
from nighttrain.record import Metric
from nighttrain.results.alerts.judging import judge_stage
from nighttrain.results.series import Series
from nighttrain.results.settings import AlertSettings
from nighttrain.results.stage_history import NIGHTS_KEPT, StageHistory, StageRun

NOISES = ("normal", "heavy-tailed", "one-off dips", "correlated")
CAN_RERUN = ("ingest", "sendrecv", "signal")
LINKS = (("gloo", "0-1"), ("gloo", "0-2"), ("shm", "0-1"))
LEVEL = 100  # well over a microsecond, below which the judge is more lenient
YOUNG = 20
ONSET, PATIENCE = 30, 25
# How many deviations worse, n nights in.
CHANGES: dict[str, Callable[[int], float]] = {
    "step of 10": lambda n: 10,
    "step of 5": lambda n: 5,
    "step of 2": lambda n: 2,
    "drift of 0.2 a night": lambda n: 0.2 * (n + 1),
}


def watched_series() -> dict[str, list[Series]]:
    """A nightly with every size from 4 B to 16 MiB. Its finer metrics raise no alert, and are left out."""
    names = {
        "ingest": ["rows_per_s", "first_batch_s", "accelerator_utilization"],
        "train": ["rows_per_s", "loss", "total_s"],
        "checkpoint": ["blocked_s", "durable_s"],
        "validation": ["accuracy", "loss", "duration_s"],
    }
    metrics = [(family, name, {}) for family, its in names.items() for name in its]
    for (transport, link), mode in product(LINKS, "ab"):
        labels = {"transport": transport, "link": link, "mode": mode}
        metrics += [("sendrecv", "latency_us", labels | {"bytes": 2**power}) for power in range(2, 25)]
        metrics += [("signal", "latency_us", labels | {"channels": 2**power}) for power in range(6)]
    stages: dict[str, list[Series]] = {}
    for family, name, labels in metrics:
        stage = {"checkpoint": "train", "validation": "validate"}.get(family, family)
        metric = Metric(name=f"{family}.{name}", value=1, unit="", better="lower", labels=labels)
        metric.role = "headline" if name in ("rows_per_s", "blocked_s", "accuracy") else "watched"
        metric.group = "checkpoints" if family == "checkpoint" else ""
        stages.setdefault(stage, []).append(Series.of(stage, metric))
    return stages


def group_noise(rng: np.random.Generator, kind: str, nights: int, size: int) -> np.ndarray:
    """In deviations, by night, run or rerun, and series. Dips strike single series, and whole groups too."""

    def part(runs: int, width: int) -> np.ndarray:
        draws = rng.standard_normal((nights, runs, width))
        if kind == "heavy-tailed":
            return draws / np.sqrt(rng.chisquare(3, draws.shape))
        # A wandering machine is slow or fast for a week at a time.
        if memory := {"correlated": 0.4, "wandering": 0.8 * (runs == 1)}.get(kind):
            for night in range(1, nights):
                draws[night] = memory * draws[night - 1] + np.sqrt(1 - memory**2) * draws[night]
        return draws

    noise = sum(part(runs, width) for runs in (1, 2) for width in (1, size)) / 2
    if kind == "one-off dips":
        for shape in ((nights, 2, 1), (nights, 2, size)):
            noise += rng.uniform(5, 15, shape) * (rng.random(shape) < 0.01)
    return noise


def simulate(
    rng: np.random.Generator,
    series: list[Series],
    nights: int,
    worse: Callable[[int], float] = lambda night: 0,
    noises: Sequence[str] = NOISES,
) -> Iterator[tuple[list[Alert], bool]]:
    """One stage's nights: the alerts that each sends, and whether it took a rerun."""
    stage, by_key, groups = series[0].stage, {one.key: one for one in series}, np.array([one.group for one in series])
    logs = np.empty((nights, 2, len(series)))
    for group in dict.fromkeys(groups):
        noise = group_noise(rng, str(rng.choice(noises)), nights, int((groups == group).sum()))
        noise += np.array([worse(night) for night in range(nights)])[:, None, None]
        logs[:, :, groups == group] = rng.choice((0.01, 0.02, 0.05)) * noise
    versions, earlier = np.cumsum(rng.random(nights) < 0.1), []
    for number in range(nights):
        first, again = (dict(zip(by_key, run.tolist(), strict=True)) for run in LEVEL * np.exp(logs[number]))
        at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number)
        night = StageRun(str(number), at, by_key, first, {"torch": str(versions[number]), "git commit": str(number)})
        rerun = cache(lambda again=again: again if stage in CAN_RERUN else None)
        verdict = judge_stage(StageHistory(stage, stage, earlier[-NIGHTS_KEPT:], night), AlertSettings(), set(), rerun)
        night.alerts = verdict.alerts
        earlier.append(night)
        sent = [alert for alert in verdict.news if alert.state != "recovered"]
        yield sent, stage in CAN_RERUN and rerun.cache_info().currsize > 0


def false_alerts(seed: int, teams: int, nights: int, noises: Sequence[str] = NOISES) -> float:
    """Per 100 nights."""
    rng, stages, sent, young, reruns = np.random.default_rng(seed), watched_series(), Counter[str](), 0, 0
    for series in [*stages.values()] * teams:
        for night, (alerts, reran) in enumerate(simulate(rng, series, nights, noises=noises)):
            sent.update(f"{alert.kind} in {alert.stage}" for alert in alerts)
            young += len(alerts) * (night < YOUNG)
            reruns += reran
    total = teams * nights
    rate = 100 * sent.total() / total
    print(f"{sum(map(len, stages.values()))} watched series, {total:,} nights without a change")
    print(f"{sent.total()} false alerts, {rate:.2f} per 100 nights; {young} of them in a team's first {YOUNG} nights")
    print(f"{100 * reruns / total:.1f} reruns per 100 nights; false alerts: {dict(sent.most_common())}")
    return rate


def delays(seed: int, trials: int) -> None:
    rng, stages = np.random.default_rng([seed, 1]), watched_series()
    for (name, change), stage in product(CHANGES.items(), ("ingest", "validate")):
        found, repeats = [], 0
        for _ in range(trials):
            nights = simulate(rng, stages[stage], ONSET + PATIENCE, lambda n, f=change: f(n - ONSET) * (n >= ONSET))
            sent = [n for n, (alerts, _) in enumerate(nights, 1 - ONSET) for a in alerts if a.kind == "regression"]
            found += [night for night in sent if night > 0][:1]
            repeats += sum(night > 0 for night in sent) > 1
        print(
            f"{name}, {'with' if stage in CAN_RERUN else 'without'} a rerun: sent in {len(found)} of {trials}, "
            f"on night {statistics.median(found or [0]):g} (median); sent again in {repeats}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--teams", type=int, default=50)
    parser.add_argument("--nights", type=int, default=100)
    parser.add_argument("--trials", type=int, default=40, help="of each real change")
    parser.add_argument("--noise", nargs="+", choices=[*NOISES, "wandering"], default=NOISES, help="for false alerts")
    arguments = parser.parse_args()
    rate = false_alerts(arguments.seed, arguments.teams, arguments.nights, arguments.noise) if arguments.teams else 0
    if arguments.trials:
        delays(arguments.seed, arguments.trials)
    return int(rate >= 1)


if __name__ == "__main__":
    sys.exit(main())
