"""How often `nighttrain ab` is right, and after how many pairs, on simulated runs with the default settings.

    python -m benchmarks.ab [--comparisons 1000]

Each reading has 3% of independent noise. A slowdown touches one metric alone, which is the hardest case.
"""

import argparse
import statistics
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np

from nighttrain.results.ab.decision import estimate, fewest_pairs, verdict_of
from nighttrain.results.ab.model import MetricChange
from nighttrain.results.settings import AbSettings

NIGHTLY = 100
"""More deciding metrics than the default nightly has."""
NOISE = 0.03


@dataclass(frozen=True)
class Case:
    title: str
    metrics: int
    slowdown: float = 0.0
    drift: float = 0.0
    """The step, from one trial to the next, of a random walk that all metrics share."""
    two_speeds: int = 0
    """This many metrics take twice as long in half of the trials."""


CASES = [
    Case("identical", NIGHTLY),
    Case("10% slower", NIGHTLY, 0.10),
    Case("identical", 2),
    Case("10% slower", 2, 0.10),
    Case("identical, on a machine that drifts by 2% a trial", NIGHTLY, drift=0.02),
    Case("10% slower, on that machine", NIGHTLY, 0.10, drift=0.02),
    Case("identical, and 10 metrics have two speeds", NIGHTLY, two_speeds=10),
]


def compare(case: Case, rng: np.random.Generator) -> tuple[str, int]:
    settings = AbSettings()
    trials = 2 * settings.max_pairs
    seconds = np.exp(rng.normal(0, NOISE, (case.metrics, trials)) + rng.normal(0, case.drift, trials).cumsum())
    seconds[: case.two_speeds] *= rng.integers(1, 3, (case.two_speeds, trials))
    is_b = np.resize([True, False, False, True], trials)
    a, b = seconds[:, ~is_b], seconds[:, is_b]
    b[-1] *= 1 + case.slowdown
    for pairs in range(fewest_pairs(case.metrics), settings.max_pairs + 1):
        found = (
            estimate(*sides, "lower", settings.margin, case.metrics)
            for sides in zip(a[:, :pairs].tolist(), b[:, :pairs].tolist(), strict=True)
        )
        metrics = [MetricChange.model_construct(better="lower", a=[], b=[], **one._asdict()) for one in found]
        if (verdict := verdict_of(metrics, settings.margin)) != "unsure":
            break
    return verdict, pairs


def simulate(case: Case, comparisons: int, seed: int = 0) -> tuple[dict[str, float], float]:
    """The share of each verdict, and the mean number of pairs."""
    rng = np.random.default_rng(seed)
    verdicts, pairs = zip(*(compare(case, rng) for _ in range(comparisons)), strict=True)
    counts = Counter(verdicts)
    return {name: counts[name] / comparisons for name in ("same", "faster", "slower", "unsure")}, statistics.mean(pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--comparisons", type=int, default=1000)
    comparisons, is_met = parser.parse_args().comparisons, True
    for case in CASES:
        shares, pairs = simulate(case, comparisons)
        found = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
        print(f"{case.metrics:3} metrics, {case.title}: {found}; {pairs:.1f} pairs", flush=True)
        if not (case.drift or case.two_speeds):
            is_met &= shares["slower"] >= 0.95 and pairs <= 8 if case.slowdown else shares["slower"] <= 0.02
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
