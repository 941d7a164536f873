"""Our Gloo figures beside a bare torch loop's, taking turns in the same processes.

torchrun --nproc-per-node 2 -m benchmarks.collectives
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist

from nighttrain.common.text import format_size
from nighttrain.p2p.collectives.measure import measure
from nighttrain.p2p.settings import P2PSettings

TURNS = 9
SIZES = (1 << 10, 1 << 20, 1 << 24)


def bare(operation: str, size: int) -> float:
    """Microseconds for a call, on the slowest rank."""
    whole, other, chunk = (
        torch.zeros(size // 4),
        torch.zeros(size // 4),
        torch.zeros(size // 4 // dist.get_world_size()),
    )
    call = {
        "all_reduce": lambda: dist.all_reduce(whole),
        "all_gather": lambda: dist.all_gather_into_tensor(whole, chunk),
        "reduce_scatter": lambda: dist.reduce_scatter_tensor(chunk, whole),
        "all_to_all": lambda: dist.all_to_all_single(other, whole),
        "broadcast": lambda: dist.broadcast(whole, src=0),
    }[operation]
    for calls in (5, min(100, (128 << 20) // size)):  # the first pass warms up
        dist.barrier()
        began = time.perf_counter()
        for _ in range(calls):
            call()
    dist.all_reduce(slowest := torch.tensor((time.perf_counter() - began) / calls * 1e6), dist.ReduceOp.MAX)
    return slowest.item()


def main() -> int:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    settings, agreed = P2PSettings(), []
    for operation in settings.operations:
        for size in SIZES:
            ours, theirs = [], []
            for _ in range(TURNS):
                timing = measure(operation, size, torch.device("cpu"), settings, lambda: None)
                ours.append(statistics.median(timing.microseconds))
                theirs.append(bare(operation, size))
            agreed.append(min(ours) <= max(theirs) and min(theirs) <= max(ours))
            cells = [f"{statistics.median(its):.0f} ({min(its):.0f}–{max(its):.0f}) µs" for its in (ours, theirs)]
            ratio = statistics.median(ours) / statistics.median(theirs)
            if dist.get_rank() == 0:
                print(
                    f"{operation:16}{format_size(size):>8}  ours {cells[0]:26} bare {cells[1]:26} {ratio:.2f}",
                    flush=True,
                )
    if dist.get_rank() == 0:
        print(f"The ranges of {TURNS} turns overlap at {sum(agreed)} of {len(agreed)} points.")
    dist.destroy_process_group()
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
