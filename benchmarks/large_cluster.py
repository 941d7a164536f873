"""`p2p.pairs=all` on 1,024 simulated GPUs: the time to plan, and to judge a year of nights.

    python -m benchmarks.large_cluster

The latencies are made up. On the last night one link is ten times as slow, and the report has to show it.
"""

import argparse
import io
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from nighttrain.cluster.gpus import Gpu, record_gpus
from nighttrain.p2p import report
from nighttrain.p2p.matrix import Links, Point
from nighttrain.p2p.plan import Plan, make_plan, settings_for
from nighttrain.p2p.ranks import Rank, number_within_nodes
from nighttrain.p2p.settings import P2PSettings
from nighttrain.p2p.timing import Measurement, Timing
from nighttrain.record import RunRecord, StageResult
from nighttrain.results.report.page import render_report
from nighttrain.storage import Location
from tests.support.records import a_record, judged, store

SETTINGS = P2PSettings(pairs="all")
BAD = (11, 26)


def simulated_ranks(gpus: int) -> list[Rank]:
    def rank(number: int) -> Rank:
        node, beside = f"train-{number // 8}", range(number // 8 * 8, number // 8 * 8 + 8)
        gpu = Gpu("NVIDIA H100 80GB HBM3", f"GPU-{number:036}", 80, "570", "13.0", "2.28")
        reaches = frozenset(f"GPU-{other:036}" for other in beside)
        return Rank(rank=number, node=node, host=node, cores=96, gpu=gpu, reaches=reaches, free_gpu_bytes=70 << 30)

    return number_within_nodes([rank(number) for number in range(gpus)])


def simulated_links(plan: Plan, benchmark: str, has_bad_link: bool) -> Links:
    links, noise = Links(plan.ranks, plan.link_count), np.random.default_rng(0)
    upper = np.triu(np.ones_like(links.within_node), 1)
    link = plan.rounds[0][0]  # within a node, so that it has every transport
    for name in plan.transports_of(link):
        settings = settings_for(link, name, SETTINGS)
        sweep = (
            (settings.directions, settings.sizes) if benchmark == "sendrecv" else (settings.patterns, settings.channels)
        )
        for point in (Point(name, mode, amount) for mode in sweep[0] for amount in sweep[1]):
            usual = 10 + point.amount / 50_000
            timing = Timing(mode=point.mode, amount=point.amount, microseconds=[usual], verified=1)
            links.add([Measurement(link, name, name in ("nccl", "cuda"), (timing, timing))])
            matrix = usual * np.where(links.within_node, 1, 3) * noise.lognormal(0, 0.03, upper.shape)
            matrix[BAD] *= 10 if has_bad_link else 1
            measured = upper & links.within_node if name in ("shm", "cuda") else upper
            links.matrix(point)[measured] = matrix[measured]
    return links


def simulated_stage(plan: Plan, benchmark: str, has_bad_link: bool = False) -> StageResult:
    result = report.stage_result(benchmark, simulated_links(plan, benchmark, has_bad_link), plan, SETTINGS.slow_factor)
    record_gpus(result, [(rank.node, rank.gpu) for rank in plan.ranks], None)
    return result


def night(number: int, stages: list[StageResult]) -> RunRecord:
    record, noise = a_record(number, stages=[]), random.Random(number)
    for stage in stages:
        metrics = [one.model_copy(update={"value": one.value * noise.gauss(1, 0.02)}) for one in stage.metrics]
        record.stages.append(stage.model_copy(update={"metrics": metrics}))
    return record


def judge_apart(record: RunRecord, storage: Location) -> tuple[RunRecord, float, float]:
    """With the seconds, and the peak MB of a process that does nothing else."""
    began = time.perf_counter()
    judged(record, storage)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return record, time.perf_counter() - began, int(peak.split()[1]) * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpus", type=int, default=1024)
    parser.add_argument("--nights", type=int, default=365)
    arguments = parser.parse_args()
    ranks, began = simulated_ranks(arguments.gpus), time.perf_counter()
    plan = make_plan(ranks, SETTINGS)
    plan_s = time.perf_counter() - began
    print(f"plan: {plan_s:.2f} s for {plan.link_count:,} links in {len(plan.rounds):,} rounds")
    simulated_links(plan, "sendrecv", False).write_table(table := io.BytesIO())
    sound, last = ([simulated_stage(plan, name, is_bad) for name in ("sendrecv", "signal")] for is_bad in (False, True))
    print(f"a night: {sum(len(stage.metrics) for stage in sound):,} metrics; its table: {table.tell() / 1e6:.0f} MB")
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as pool:
        storage = Location(uri=folder)
        for number in range(arguments.nights):
            store(night(number, sound), storage)
        record, judge_s, peak_mb = pool.apply(judge_apart, (night(arguments.nights, last), storage))
        print(f"judge: {judge_s:.1f} s and {peak_mb:.0f} MB. {record.verdict.summary}")
        began, page = time.perf_counter(), render_report(record, storage)
    shows_it = f"Link {ranks[BAD[0]].name}:{ranks[BAD[1]].name} is slow" in page and 'class="slow"' in page
    print(f"report: {len(page) / 1e6:.2f} MB in {time.perf_counter() - began:.1f} s; it shows the bad link: {shows_it}")
    return 0 if plan_s <= 2 and judge_s <= 5 and peak_mb <= 500 and shows_it else 1


if __name__ == "__main__":
    sys.exit(main())
