"""The `tuned` loader from a bucket that is 30 ms away: against its peers, against a local disk, and when throttled.

    python -m benchmarks.ingest_bucket FOLDER [--rounds 3] [--minio PATH/TO/minio]

MinIO and the proxy share the cores with every contender. The peers need the `peers` extra.
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
from pathlib import Path

import webdataset

from benchmarks.bucket import far_away, minio, upload
from benchmarks.bucket_peers import PEERS, write_litdata
from benchmarks.harness import Cluster, local_cluster
from benchmarks.ingest import alone, in_rounds, through_ray

KINDS = ("files", "shards")
THROTTLED = 0.05
ROWS = 24_576
ROWS_IN_SHARDS = 8000
TARGETS = {
    **{f"{kind}: bucket / fastest peer": 1.5 for kind in KINDS},
    **{f"{kind}: throttled / bucket": 0.8 for kind in KINDS},
    "shards: bucket / disk": 0.85,
    "disk: shards / files": 1.0,
}


def write_shards(photos: Path, folder: Path) -> None:
    """The photos over and over, as `shards` of a thousand, and in LitData's format as `shards-litdata`."""
    files = sorted(photos.rglob("*.jpg"))
    random.Random(0).shuffle(files)
    rows = [{"jpg": file.read_bytes(), "cls": sorted(photos.iterdir()).index(file.parent)} for file in files]
    rows = list(itertools.islice(itertools.cycle(rows), ROWS_IN_SHARDS))
    (folder / "shards").mkdir()
    with webdataset.ShardWriter(f"{folder}/shards/%03d.tar", maxcount=1000, verbose=0) as writer:
        for number, row in enumerate(rows):
            writer.write({"__key__": f"{number:06}", **row})
    write_litdata(folder / "shards-litdata", rows)


def one_round(local: dict[str, Path], remote: dict[str, str], endpoint: str) -> dict[str, float]:
    def rate(cluster: Cluster, path: object, server: str, loader: str = "tuned") -> float:
        return through_ray(cluster, loader, ROWS, {"data.path": str(path), "data.endpoint": server})

    rates = {}
    with far_away(endpoint) as far, far_away(endpoint, THROTTLED) as throttling:
        os.environ["AWS_ENDPOINT_URL"] = far
        with local_cluster("ingest/gpu-only") as cluster:
            for kind in KINDS:
                rates[f"{kind}: disk"] = rate(cluster, local[kind], far)
            for kind in reversed(KINDS):
                rates[f"{kind}: bucket"] = rate(cluster, remote[kind], far)
                rates[f"{kind}: throttled"] = rate(cluster, remote[kind], throttling)
            peers = {
                f"ray-data-{kind}": rate(cluster, remote[kind], far, f"benchmarks.ray_peers:{kind}") for kind in KINDS
            }
        peers |= {name: alone("bucket_peers", name, remote[name.partition("-")[2]], 6144) for name in PEERS}
    ratios = {"disk: shards / files": rates["shards: disk"] / rates["files: disk"]}
    for kind in KINDS:
        fastest = max(peer for name, peer in peers.items() if name.endswith(kind))
        ratios[f"{kind}: bucket / fastest peer"] = rates[f"{kind}: bucket"] / fastest
        ratios[f"{kind}: throttled / bucket"] = rates[f"{kind}: throttled"] / rates[f"{kind}: bucket"]
    return rates | peers | ratios | {"shards: bucket / disk": rates["shards: bucket"] / rates["shards: disk"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="class folders of JPEG files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minio", default="minio", help="MinIO's server program")
    arguments = parser.parse_args()
    photos = arguments.folder.absolute()
    photos = photos / "train" if (photos / "train").is_dir() else photos
    with tempfile.TemporaryDirectory() as scratch, minio(arguments.minio) as endpoint:
        write_shards(photos, Path(scratch))
        local = {"files": photos, "shards": Path(scratch, "shards"), "shards-litdata": Path(scratch, "shards-litdata")}
        remote = {kind: upload(folder, kind) for kind, folder in local.items()}
        return in_rounds([lambda: one_round(local, remote, endpoint)], arguments.rounds, TARGETS)


if __name__ == "__main__":
    sys.exit(main())
