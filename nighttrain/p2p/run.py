"""One rank's part in a benchmark: meet the others, measure its pairs round by round, and on rank 0 report."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

import torch
from pydantic import BaseModel
from torch.distributed import PrefixStore, Store

from nighttrain.cluster.gpus import describe_gpu, gpu_uuid, record_gpus
from nighttrain.errors import InfrastructureError, InputError, NighttrainError, UserCodeError
from nighttrain.p2p import report
from nighttrain.p2p.availability import shm_error
from nighttrain.p2p.collectives.run import Collectives
from nighttrain.p2p.coordinator import Coordinator
from nighttrain.p2p.gpu_clock import is_queued
from nighttrain.p2p.matrix import Links
from nighttrain.p2p.plan import Plan, make_plan, settings_for
from nighttrain.p2p.ranks import Link, Rank, describe_self, number_within_nodes
from nighttrain.p2p.sendrecv import measure as sendrecv
from nighttrain.p2p.settings import BUILT_IN_TRANSPORTS, Benchmark, P2PSettings
from nighttrain.p2p.signal import measure as signal
from nighttrain.p2p.timing import Measurement, Timing
from nighttrain.p2p.transports import Endpoint, find_factory
from nighttrain.record import StageResult

_MEASURES = {"sendrecv": sendrecv, "signal": signal}


class RankContext(NamedTuple):
    store: Store
    rank: int
    world_size: int
    node: str
    device: torch.device
    accelerator: str | None = None
    """The type of GPU that the cluster file states."""


class _Sweep(BaseModel):
    """One end's timings over one transport, as they travel to rank 0."""

    on_gpu: bool
    by_gpu_clock: bool
    nccl_path: str
    timings: list[Timing]


def run_rank(
    benchmark: Benchmark,
    settings: P2PSettings,
    context: RankContext,
    progress: Callable[[float, str], None],
    store_table: Callable[[bytes], object] | None = None,
) -> StageResult | None:
    """Every rank calls this. Rank 0 alone calls the two functions and gets the result, and leaves the store last.

    A wrong payload is a failed check in the result. A dead or stalled peer raises InfrastructureError.
    """
    started, result = time.monotonic(), None
    if benchmark == "collectives":
        with _rendezvous(benchmark, settings, context) as (coordinator, ranks):
            result = Collectives(ranks, context.rank, context.device, settings, coordinator).run(progress)
    elif measured := measure_links(benchmark, settings, context, progress):
        plan, links = measured
        result, ranks = report.stage_result(benchmark, links, plan, settings.slow_factor), plan.ranks
        if store_table:
            links.write_table(table := io.BytesIO())
            store_table(table.getvalue())
    if result is None:
        return None
    record_gpus(result, [(each.node, each.gpu) for each in ranks if each.gpu], context.accelerator)
    result.seconds = time.monotonic() - started
    progress(1.0, result.summary)
    return result


def measure_links(
    benchmark: Benchmark, settings: P2PSettings, context: RankContext, progress: Callable[[float, str], None]
) -> tuple[Plan, Links] | None:
    rank = context.rank
    with _rendezvous(benchmark, settings, context) as (coordinator, ranks):
        plan = make_plan(ranks, settings)
        measured = Links(ranks, plan.link_count)
        for number, links in enumerate(plan.rounds, start=1):
            if rank == 0:
                names = ", ".join(link.name for link in links) if len(links) < 3 else f"{len(links)} pairs"
                text = f"round {number} of {len(plan.rounds)}: {names}"
                coordinator.report_progress(partial(progress, (number - 1) / len(plan.rounds), text))
            for link in links:
                if rank in (link.first.rank, link.second.rank):
                    for name in plan.transports_of(link):
                        _measure(benchmark, settings_for(link, name, settings), coordinator, context, link, name)
            coordinator.post(f"round {number}")
            if rank == 0:
                coordinator.wait_for(f"round {number}", range(context.world_size))
                for link in links:  # now, since the store would not hold every round's timings
                    for name in plan.transports_of(link):
                        measured.add(_collect(coordinator, link, name))
                coordinator.post(f"round {number} is over")
            elif number < len(plan.rounds):
                coordinator.wait_for(f"round {number} is over", [0])
        return (plan, measured) if rank == 0 else None


@contextmanager
def _rendezvous(
    benchmark: Benchmark, settings: P2PSettings, context: RankContext
) -> Iterator[tuple[Coordinator, list[Rank]]]:
    """Yields all ranks, sorted by node. A failure inside is shared with them."""
    if context.world_size < 2:
        raise InputError(f"{benchmark} needs at least two ranks, and has {context.world_size}")
    torch.set_num_threads(1)  # after writing a payload, idle pool threads would spin on the cores that are being timed
    with _named_failures("joining the other ranks"):
        coordinator = Coordinator(context.store, benchmark, context.rank, settings.timeout_s)
    with coordinator.sharing_failure(), _named_failures(f"rank {context.rank} on {context.node}"):
        transports = () if benchmark == "collectives" else settings.transports or BUILT_IN_TRANSPORTS
        for name in transports if settings.transports else ():
            find_factory(name)  # a misspelt one fails now, and not after the others were measured
        mine = describe_self(context.rank, context.node, shm_error() if "shm" in transports else "")
        if context.device.type == "cuda":
            torch.cuda.set_device(context.device)
            mine = _with_gpu(mine, context.device)
        coordinator.post("start", mine.model_dump_json())
        coordinator.wait_for("start", everyone := range(context.world_size))
        ranks = [Rank.model_validate_json(text) for text in coordinator.read("start", everyone)]
        yield coordinator, number_within_nodes(ranks)


def _with_gpu(rank: Rank, device: torch.device) -> Rank:
    reaches = frozenset(
        gpu_uuid(torch.device("cuda", other))
        for other in range(torch.cuda.device_count())
        if other == device.index or torch.cuda.can_device_access_peer(device, other)
    )
    free, _ = torch.cuda.mem_get_info(device)
    return rank.model_copy(update={"gpu": describe_gpu(device), "reaches": reaches, "free_gpu_bytes": free})


def _measure(
    benchmark: Benchmark, settings: P2PSettings, coordinator: Coordinator, context: RankContext, link: Link, name: str
) -> None:
    side = 0 if context.rank == link.first.rank else 1
    peer, topic, users_code = link.ends[1 - side].rank, f"{name} on {link.name}", name not in BUILT_IN_TRANSPORTS
    coordinator.post(f"{topic} to open")
    coordinator.wait_for(f"{topic} to open", [peer])
    store = PrefixStore(f"{topic}/store", coordinator.store)
    with _named_failures(topic, users_code):
        transport = find_factory(name)(Endpoint(store, side, context.rank, peer, context.device, settings))
        # A failure is shared before closing, or the peer's "connection closed" could be taken for the cause.
        with closing(transport), coordinator.sharing_failure(), _named_failures(topic, users_code):
            sweep = _Sweep(
                on_gpu=transport.device.type == "cuda",
                by_gpu_clock=is_queued(transport),
                nccl_path=getattr(transport, "nccl_path", ""),
                timings=list(_MEASURES[benchmark].sweep(transport, side, settings, coordinator.heartbeat)),
            )
            coordinator.post(topic, sweep.model_dump_json())
            coordinator.wait_for(topic, [peer])  # closing earlier could cut off the peer's last receive


def _collect(coordinator: Coordinator, link: Link, name: str) -> list[Measurement]:
    texts = coordinator.take(f"{name} on {link.name}", [end.rank for end in link.ends])
    first, second = (_Sweep.model_validate_json(text) for text in texts)
    path = " to ".join(dict.fromkeys([first.nccl_path, second.nccl_path]))
    both = zip(first.timings, second.timings, strict=True)
    return [Measurement(link, name, first.on_gpu, timings, first.by_gpu_clock, path) for timings in both]


@contextmanager
def _named_failures(where: str, users_code: bool = False) -> Iterator[None]:
    """torch reports a lost or silent peer as a RuntimeError, and our transports as an OSError."""
    try:
        yield
    except NighttrainError:
        raise
    except Exception as error:
        cause = next(iter(str(error).splitlines()), "")
        if isinstance(error, RuntimeError | OSError) and not isinstance(error, NotImplementedError):
            raise InfrastructureError(f"{where}: {cause}") from error
        if users_code:
            raise UserCodeError(f"{where}: {type(error).__name__}: {cause}") from error
        raise
