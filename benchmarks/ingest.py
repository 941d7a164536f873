"""The `tuned` loader against `reference`, against its peers, and against the limit, on the same cores and photos.

    python -m benchmarks.ingest FOLDER [--rounds 3] [--only reference|peers]

Contenders take turns, and each ratio is taken within a round, since a machine's speed drifts. The peers run with no
cluster up. Ray's loaders are timed as the trainers receive them, from the pipeline's start to its last row.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.harness import Cluster, local_cluster

PEERS = ("dataloader-pillow", "dataloader-v2", "spdl", "dali")
TARGETS = {"tuned / reference": 2.5, "tuned / fastest peer": 2.3, "tuned / limit": 0.75}
# About half a minute of each Ray loader, so that starting the pipeline counts for little, and 5 s of each peer.
ROWS = {"tuned": 49_152, "reference": 8192, "limit": 16_000}
PEER_ROWS = 4000


def through_ray(cluster: Cluster, loader: str, rows: int | None = None, settings: dict | None = None) -> float:
    one_pass = {"ingest.loader": loader, "ingest.rows": rows or ROWS[loader], "ingest.repeats": 1}
    result = cluster.new_run(one_pass | (settings or {})).ingest()
    if result.failure:
        sys.exit(f"{loader} failed: {result.failure.message}")
    return result.metric("ingest.rows_per_s").value


def alone(module: str, name: str, data: object, rows: int) -> float:
    command = [sys.executable, "-m", f"benchmarks.{module}", name, str(data), "--rows", str(rows)]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])["rows_per_s"]


def against_reference(folder: Path) -> dict[str, float]:
    with local_cluster("ingest/fixed", {"data.path": str(folder)}) as cluster:
        tuned, reference = through_ray(cluster, "tuned"), through_ray(cluster, "reference")
    return {"tuned, ingest/fixed": tuned, "reference, ingest/fixed": reference, "tuned / reference": tuned / reference}


def against_peers(folder: Path) -> dict[str, float]:
    images = folder / "train" if (folder / "train").is_dir() else folder
    limit_before = alone("ingest_peers", "limit", images, ROWS["limit"])
    with local_cluster("ingest/gpu-only", {"data.path": str(folder)}) as cluster:
        tuned = through_ray(cluster, "tuned")
    limit = (limit_before + alone("ingest_peers", "limit", images, ROWS["limit"])) / 2
    peers = {name: alone("ingest_peers", name, images, PEER_ROWS) for name in PEERS}
    ratios = {"tuned / fastest peer": tuned / max(peers.values()), "tuned / limit": tuned / limit}
    return {"tuned, one worker node": tuned, **peers, "limit": limit, **ratios}


def in_rounds(contests: list[Callable[[], dict[str, float]]], rounds: int, targets: dict[str, float]) -> int:
    """Prints each figure's median and range, and returns 1 if a target is missed."""
    figures: dict[str, list[float]] = defaultdict(list)
    for number in range(1, rounds + 1):
        for contest in contests:
            found = contest()
            print(f"round {number}:", {name: round(value, 2) for name, value in found.items()}, file=sys.stderr)
            for name, value in found.items():
                figures[name].append(value)

    for name, values in figures.items():
        digits, unit = (2, f"target {targets[name]}") if name in targets else (0, "rows/s")
        middle, low, high = (f"{value:,.{digits}f}" for value in (statistics.median(values), min(values), max(values)))
        print(f"{name:<32}{middle:>7} ({low}–{high})  {unit}")
    return any(statistics.median(figures[name]) < target for name, target in targets.items() if name in figures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="class folders of JPEG files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["reference", "peers"], help="the peers need the `peers` extra")
    arguments = parser.parse_args()

    contests = {"reference": against_reference, "peers": against_peers}
    chosen = [contests[arguments.only]] if arguments.only else contests.values()
    return in_rounds([partial(one, arguments.folder.absolute()) for one in chosen], arguments.rounds, TARGETS)


if __name__ == "__main__":
    sys.exit(main())
