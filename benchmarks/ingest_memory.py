"""Whether ingest's memory stays flat: at ten times the rows, with a slow consumer, and on one giant row group.

    python -m benchmarks.ingest_memory FOLDER

Memory is the peak of the cluster's private resident memory, summed over its processes, plus its object stores' peak.
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Cluster, local_cluster
from nighttrain.cluster.lease import our_leases
from nighttrain.processes import marked_processes

ROWS = 4096
MOST_GROWTH = 1.25


def write_one_row_group(folder: Path, file: Path, size: int) -> int:
    images, labels, total = [], [], 0
    for number, photo in enumerate(itertools.cycle(sorted(folder.rglob("*.jpg")))):
        images.append(photo.read_bytes() + number.to_bytes(4))  # so that no encoding can tell that they repeat
        labels.append(photo.parent.name)
        if (total := total + len(images[-1])) >= size:
            break
    table = pa.table({"image": pa.array(images, pa.large_binary()), "label": labels})
    pq.write_table(table, file, row_group_size=len(images), compression="none")
    return len(images)


def peak_mb(cluster: Cluster, settings: dict) -> tuple[float, float, float]:
    """Private memory, the object stores, and what was spilled."""
    [lease] = [lease for lease in our_leases() if lease.run_id == cluster.id]
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            total = 0
            for process in marked_processes(lease.cluster_id):
                with contextlib.suppress(psutil.Error):
                    total += (memory := process.memory_info()).rss - memory.shared
            peak[0] = max(peak[0], total)

    threading.Thread(target=watch, daemon=True).start()
    result = cluster.new_run({"ingest.repeats": 1, **settings}).ingest()
    done.set()
    if result.failure:
        sys.exit(result.failure.message)
    return peak[0] / 1e6, result.metric("ingest.object_store_peak_mb").value, result.metric("ingest.spilled_mb").value


def stays_flat(cluster: Cluster, cases: dict[str, dict]) -> bool:
    totals = []
    for name, settings in cases.items():
        private, store, spilled = peak_mb(cluster, settings)
        totals.append(private + store)
        print(f"{name:<24}{private:>12,.0f}{store:>10,.0f}{spilled:>12,.0f}{totals[-1] / totals[0]:>7.2f}", flush=True)
    return max(totals) <= MOST_GROWTH * totals[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="class folders of JPEG files")
    folder = parser.parse_args().folder.absolute()
    slow = {"ingest.rows": 2 * ROWS, "ingest.step": "emulated", "ingest.accelerator_rows_per_s": 150}
    files = {f"{rows:,} rows": {"ingest.rows": rows} for rows in (ROWS, 10 * ROWS)} | {"a slow consumer": slow}
    with tempfile.TemporaryDirectory() as scratch:
        parquet = {}
        for gigabytes in (1, 3):
            file = Path(scratch, f"{gigabytes}.parquet")
            rows = write_one_row_group(folder, file, gigabytes * 10**9)
            parquet[f"{gigabytes} GB in one row group"] = {"ingest.rows": rows, "data.path": str(file)}
        with local_cluster("ingest/fixed", {"data.path": str(folder)}) as cluster:
            print(f"{'':<24}{'private MB':>12}{'store MB':>10}{'spilled MB':>12}{'ratio':>7}")
            # Parquet has readers apart from its decoders, so each kind of data is compared with itself.
            return not all([stays_flat(cluster, files), stays_flat(cluster, parquet)])


if __name__ == "__main__":
    sys.exit(main())
