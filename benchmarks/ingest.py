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
from pathlib import Path

from benchmarks.harness import Cluster, local_cluster

PEERS = ("dataloader-pillow", "dataloader-v2", "spdl", "dali")
TARGETS = {"tuned / reference": 2.5, "tuned / fastest peer": 1.25, "tuned / limit": 0.7}
# About half a minute of each Ray loader, so that starting the pipeline counts for little, and 5 s of each peer.
ROWS = {"tuned": 49_152, "reference": 8192, "limit": 16_000}
PEER_ROWS = 4000


def through_ray(cluster: Cluster, loader: str) -> float:
    result = cluster.new_run({"ingest.loader": loader, "ingest.rows": ROWS[loader], "ingest.repeats": 1}).ingest()
    if result.failure:
        sys.exit(f"{loader} failed: {result.failure.message}")
    return result.metric("ingest.rows_per_s").value


def alone(name: str, folder: Path) -> float:
    images = folder / "train" if (folder / "train").is_dir() else folder
    command = [
        sys.executable,
        "-m",
        "benchmarks.ingest_peers",
        name,
        str(images),
        "--rows",
        str(ROWS.get(name, PEER_ROWS)),
    ]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["rows_per_s"]


def against_reference(folder: Path) -> dict[str, float]:
    with local_cluster("ingest/fixed", {"data.path": str(folder)}) as cluster:
        tuned, reference = through_ray(cluster, "tuned"), through_ray(cluster, "reference")
    return {"tuned, ingest/fixed": tuned, "reference, ingest/fixed": reference, "tuned / reference": tuned / reference}


def against_peers(folder: Path) -> dict[str, float]:
    limit_before = alone("limit", folder)
    with local_cluster("ingest/gpu-only", {"data.path": str(folder)}) as cluster:
        tuned = through_ray(cluster, "tuned")
    limit = (limit_before + alone("limit", folder)) / 2
    peers = {name: alone(name, folder) for name in PEERS}
    ratios = {"tuned / fastest peer": tuned / max(peers.values()), "tuned / limit": tuned / limit}
    return {"tuned, one worker node": tuned, **peers, "limit": limit, **ratios}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="class folders of JPEG files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["reference", "peers"], help="the peers need the `peers` extra")
    arguments = parser.parse_args()

    contests = {"reference": against_reference, "peers": against_peers}
    figures: dict[str, list[float]] = defaultdict(list)
    for number in range(1, arguments.rounds + 1):
        for contest in [contests[arguments.only]] if arguments.only else contests.values():
            found = contest(arguments.folder.absolute())
            print(f"round {number}:", {name: round(value, 2) for name, value in found.items()}, file=sys.stderr)
            for name, value in found.items():
                figures[name].append(value)

    for name, values in figures.items():
        digits, unit = (2, f"target {TARGETS[name]}") if name in TARGETS else (0, "rows/s")
        middle, low, high = (f"{value:,.{digits}f}" for value in (statistics.median(values), min(values), max(values)))
        print(f"{name:<26}{middle:>7} ({low}–{high})  {unit}")
    return any(statistics.median(figures[name]) < target for name, target in TARGETS.items() if name in figures)


if __name__ == "__main__":
    sys.exit(main())
