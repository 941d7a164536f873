"""Whether ingest's memory stays flat: at ten times the rows, with a slow consumer, and on one giant file.

    python -m benchmarks.ingest_memory FOLDER

Memory is the peak of the anonymous memory of the cluster's processes, in which a page that forks share counts once,
plus its object stores' peak. It needs Linux.
"""

import argparse
import contextlib
import itertools
import re
import sys
import tarfile
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Cluster, local_cluster
from nighttrain.cluster.lease import cluster_leases
from nighttrain.cluster.processes import marked_processes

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


def write_one_shard(folder: Path, file: Path, size: int) -> int:
    options = {"mode": "w:gz", "compresslevel": 0} if file.suffix == ".gz" else {"mode": "w"}
    with tarfile.open(file, **options) as shard:
        for number, photo in enumerate(itertools.cycle(sorted(folder.rglob("*.jpg")))):
            shard.add(photo, f"{number}.jpg")
            if shard.offset >= size:
                break
    return number + 1


def peak_mb(cluster: Cluster, settings: dict) -> tuple[float, float, float]:
    """Private memory, the object stores, and what was spilled."""
    [lease] = [lease for lease in cluster_leases() if lease.run_id == cluster.id]
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(1):
            total = 0
            for process in marked_processes(lease.cluster_id):
                with contextlib.suppress(OSError):
                    rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
                    total += sum(1024 * int(kb) for kb in re.findall(r"Pss_Anon: +(\d+)", rollup))
            peak[0] = max(peak[0], total)

    threading.Thread(target=watch, daemon=True).start()
    result = cluster.new_run({"ingest.repeats": 1, **settings}).ingest()
    done.set()
    if result.failure:
        sys.exit(result.failure.message)
    return peak[0] / 1e6, result.metric("ingest.object_store_peak_mb").value, result.metric("ingest.spilled_mb").value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="class folders of JPEG files")
    folder = parser.parse_args().folder.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        slowly = {"ingest.step": "emulated", "ingest.accelerator_rows_per_s": 150}
        files = {
            f"{ROWS:,} rows": {"ingest.rows": ROWS},
            f"{10 * ROWS:,} rows": {"ingest.rows": 10 * ROWS},
            "a slow consumer": {"ingest.rows": 2 * ROWS, **slowly},
        }
        one_file = {"in one row group": ("parquet", write_one_row_group), "in one .tar.gz": ("tar.gz", write_one_shard)}

        def giant(gb: int, ending: str, write: Callable[[Path, Path, int], int]) -> tuple[float, float, float]:
            rows = write(folder, file := Path(scratch, f"{gb}.{ending}"), gb * 10**9)
            peak = peak_mb(cluster, {"ingest.rows": rows, "data.path": str(file)})
            file.unlink()
            return peak

        with local_cluster("ingest/fixed", {"data.path": str(folder)}) as cluster:
            layouts = [{name: peak_mb(cluster, settings) for name, settings in files.items()}]
            layouts[0]["4 GB in one .tar"] = giant(4, "tar", write_one_shard)
            layouts += [{f"{gb} GB {name}": giant(gb, *how) for gb in (1, 4)} for name, how in one_file.items()]
    peaks = {name: peak for cases in layouts for name, peak in cases.items()}
    totals = {name: private + store for name, (private, store, _) in peaks.items()}
    print(f"{'':<24}{'private MB':>12}{'store MB':>10}{'spilled MB':>12}{'ratio':>7}")
    for name, (private, store, spilled) in peaks.items():
        ratio = totals[name] / totals[next(iter(files))]
        print(f"{name:<24}{private:>12,.0f}{store:>10,.0f}{spilled:>12,.0f}{ratio:>7.2f}")
    # The last two have a reader beside the decoders, whatever the file's size. So each is held to its own first case.
    return any(totals[name] > MOST_GROWTH * totals[next(iter(cases))] for cases in layouts for name in cases)


if __name__ == "__main__":
    sys.exit(main())
