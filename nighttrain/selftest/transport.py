"""The p2p benchmarks between this process and a second one, which takes another GPU if there is one."""

import os
import subprocess
import sys
import tempfile

import torch

from nighttrain.cluster.jobs.rendezvous import join_rendezvous
from nighttrain.errors import CheckError
from nighttrain.p2p.run import RankContext, measure_links
from nighttrain.p2p.settings import Benchmark, P2PSettings
from nighttrain.p2p.timing import Measurement

TIMEOUT_S = 30
SMALL, LARGE = 8, 64 << 20
BENCHMARKS: tuple[Benchmark, ...] = ("sendrecv", "signal")


def cuda_transport(device: torch.device) -> dict[str, float]:
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    with tempfile.TemporaryDirectory(prefix="nighttrain-selftest-") as folder:
        command = [sys.executable, "-m", __name__, f"{folder}/store", device.type]
        # Its errors reach us through the store. Holding our pipes, it would outlast our own deadline.
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as peer:
            try:
                measurements = _take_part(f"{folder}/store", device.type, rank=0)
            finally:
                peer.kill()
    figures = {}
    for one in measurements:
        if one.faults:
            raise CheckError(f"{one.transport}: {one.faults[0]}")
        if one.amount == LARGE:
            figures[f"{one.transport}_gb_s"] = one.gb_s(one.p50)
        else:
            figures[f"{one.transport}_{'message' if one.amount == SMALL else 'signal'}_us"] = one.p50
    return figures


def _take_part(store_at: str, kind: str, rank: int) -> list[Measurement]:
    gpus = torch.cuda.device_count() if kind == "cuda" else 0
    settings = P2PSettings(
        transports=["cuda", "nccl"][:gpus] or ["shm"],
        sizes=[SMALL, LARGE],
        directions=["one-way"],
        patterns=["exchange"],
        channels=[1],
        iterations=20,  # two processes on one GPU take turns of about a millisecond
        signal_count=20,
        timeout_s=TIMEOUT_S,
    )
    device = torch.device("cuda", rank % gpus) if gpus else torch.device("cpu")
    context = RankContext(join_rendezvous(store_at, TIMEOUT_S), rank, 2, "here", device)
    results = [measure_links(benchmark, settings, context, lambda *_: None) for benchmark in BENCHMARKS]
    return [one for _, links in filter(None, results) for one in links.kept]


if __name__ == "__main__":
    _take_part(sys.argv[1], sys.argv[2], rank=1)
