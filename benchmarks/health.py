"""How often the health stage names a sound device, and how often it finds a slow one, in simulation.

    python -m benchmarks.health

Each reading of each of the three kinds of work has independent, log-normal noise.
"""

import numpy as np

from nighttrain.health.peers import below_peers
from nighttrain.health.report import WORK


def nights_with_a_name(devices: int, noise: float, slowdown: float, nights: int) -> float:
    """The share on which the slow device is named, or any device if none is slow."""
    random, keys = np.random.default_rng(0), [(device, work) for work in WORK for device in range(devices)]

    def measure(suspects):
        rates = random.lognormal(0, noise, len(keys))
        rates[0] *= 1 - slowdown
        return dict(zip(keys, rates.tolist(), strict=True))

    named = [below_peers(measure, kind=lambda key: key[1])[1] for _ in range(nights)]
    return sum(keys[0] in slow if slowdown else bool(slow) for slow in named) / nights


if __name__ == "__main__":
    print("devices  noise  false   found: 15% slower  20% slower")
    for devices in (2, 8, 64, 1024):
        for noise in (0.01, 0.03, 0.05):
            rates = [
                nights_with_a_name(devices, noise, slowdown, 300 if slowdown else 2000) for slowdown in (0, 0.15, 0.2)
            ]
            print(f"{devices:7}{noise:7.0%}{rates[0]:7.2%}{rates[1]:20.0%}{rates[2]:12.0%}", flush=True)
