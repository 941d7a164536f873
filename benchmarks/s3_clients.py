"""Clients for reading photos from a bucket that is 30 ms away, while one core decodes them.

    python -m benchmarks.s3_clients FOLDER [--minio PATH/TO/minio]

Each has as many requests in flight as ours. The figure is the process's CPU time for a photo, less that of decoding.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from s3torchconnectorclient._mountpoint_s3_client import MountpointS3Client

from benchmarks.bucket import BUCKET, far_away, minio, upload
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.sources.s3_reader import AHEAD, IN_FLIGHT, Request, S3Reader
from nighttrain.ingest.sources.threads import map_ahead
from nighttrain.storage import Location

ROWS = 1500
ROUNDS = 3


def clients(endpoint: str) -> dict[str, Callable[[list[str]], Iterator[bytes]]]:
    arrow = Location(uri=f"s3://{BUCKET}", endpoint=endpoint).filesystem
    crt = MountpointS3Client(region="us-east-1", endpoint=endpoint, force_path_style=True)

    def by_arrow(key: str) -> bytes:
        with arrow.open_input_file(f"{BUCKET}/{key}") as file:
            return file.read()

    return {
        "nighttrain": lambda keys: S3Reader(endpoint).fetch_all(Request(f"s3://{BUCKET}/{key}") for key in keys),
        "s3torchconnector": lambda keys: map_ahead(
            lambda key: b"".join(crt.get_object(BUCKET, key)), keys, IN_FLIGHT, AHEAD
        ),
        "pyarrow": lambda keys: map_ahead(by_arrow, keys, IN_FLIGHT, AHEAD),
    }


def cost(photos: Iterator[bytes]) -> tuple[float, float]:
    """Microseconds of CPU for each, and rows/s."""
    transform, out = Transform(), np.empty((224, 224, 3), np.uint8)
    cpu_s, began = time.process_time(), time.perf_counter()
    for seed, photo in enumerate(photos):
        transform.into(out, photo, seed)
    return 1e6 * (time.process_time() - cpu_s) / ROWS, ROWS / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="searched for .jpg files")
    parser.add_argument("--minio", default="minio", help="MinIO's server program")
    arguments = parser.parse_args()
    files = (sorted(arguments.folder.rglob("*.jpg")) * ROWS)[:ROWS]
    keys = [f"photos/{file.relative_to(arguments.folder)}" for file in files]
    with minio(arguments.minio) as endpoint, far_away(endpoint) as far:
        upload(arguments.folder, "photos")
        in_memory, contenders = [file.read_bytes() for file in files], clients(far)
        figures = {name: [] for name in contenders}
        for _ in range(ROUNDS):
            decoding_us, _ = cost(iter(in_memory))
            for name, read in contenders.items():
                cpu_us, rate = cost(read(keys))
                figures[name].append((cpu_us - decoding_us, rate))
    for name, rounds in figures.items():
        cpu_us, rate = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:<18}{cpu_us:>7,.0f} µs of CPU for a photo{rate:>7,.0f} rows/s")


if __name__ == "__main__":
    main()
