"""One rank's part in a benchmark: meet the others, measure its pairs round by round, and on rank 0 report."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import torch
from pydantic import BaseModel
from torch.distributed import PrefixStore, Store

from nighttrain.cluster.gpus import describe_gpu, gpu_uuid, record_gpus
from nighttrain.errors import InfrastructureError, InputError, NighttrainError, UserCodeError
from nighttrain.p2p import report
from nighttrain.p2p.availability import shm_error
from nighttrain.p2p.coordinator import Coordinator
from nighttrain.p2p.gpu_clock import is_queued
from nighttrain.p2p.plan import Plan, make_plan, settings_for
from nighttrain.p2p.ranks import Link, Rank, describe_self, number_within_nodes
from nighttrain.p2p.sendrecv import measure as sendrecv
from nighttrain.p2p.settings import BUILT_IN_TRANSPORTS, Benchmark, P2PSettings
from nighttrain.p2p.signal import measure as signal
from nighttrain.p2p.timing import Measurement, Timing
from nighttrain.p2p.transports import Endpoint, find_factory
from nighttrain.record import StageResult

PROGRESS_EVERY_S = 3.0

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
    benchmark: Benchmark, settings: P2PSettings, context: RankContext, progress: Callable[[float, str], None]
) -> StageResult | None:
    """Every rank calls this. Rank 0 alone calls `progress` and gets the result, and is the last to use the store.

    A wrong payload is a failed check in the result. A dead or stalled peer raises InfrastructureError.
    """
    started = time.monotonic()
    if (measured := measure_links(benchmark, settings, context, progress)) is None:
        return None
    plan, measurements = measured
    result = report.stage_result(benchmark, measurements, plan, settings.slow_factor)
    record_gpus(result, [(each.node, each.gpu) for each in plan.ranks if each.gpu], context.accelerator)
    result.seconds = time.monotonic() - started
    progress(1.0, result.summary)
    return result


def measure_links(
    benchmark: Benchmark, settings: P2PSettings, context: RankContext, progress: Callable[[float, str], None]
) -> tuple[Plan, list[Measurement]] | None:
    rank = context.rank
    if context.world_size < 2:
        raise InputError(f"{benchmark} needs at least two ranks, and has {context.world_size}")
    torch.set_num_threads(1)  # after writing a payload, idle pool threads would spin on the cores that are being timed
    with _named_failures("joining the other ranks"):
        coordinator = Coordinator(context.store, benchmark, rank, settings.timeout_s)
    with coordinator.sharing_failure(), _named_failures(f"rank {rank} on {context.node}"):
        plan = _agree_on_plan(coordinator, settings, context)
        sweeps = [settings_for(link, name, settings) for link, names in plan.transports.items() for name in names]
        points = sum(len(_MEASURES[benchmark].points(each)) for each in sweeps)
        for number, links in enumerate(plan.rounds, start=1):
            if rank == 0:
                names = ", ".join(link.name for link in links) if len(links) < 3 else f"{len(links)} pairs"
                text = f"round {number} of {len(plan.rounds)}: {names}"
                coordinator.on_tick = _progress_reporter(coordinator, points, text, progress)
                coordinator.on_tick()
            for link in links:
                if rank in (link.first.rank, link.second.rank):
                    for name in plan.transports[link]:
                        _measure(benchmark, settings_for(link, name, settings), coordinator, context, link, name)
            coordinator.post(f"round {number}")
            if rank == 0 or number < len(plan.rounds):
                coordinator.wait_for(f"round {number}", range(context.world_size))
        return (plan, list(_collect(coordinator, plan))) if rank == 0 else None


def _agree_on_plan(coordinator: Coordinator, settings: P2PSettings, context: RankContext) -> Plan:
    for name in settings.transports or []:
        find_factory(name)  # a misspelt one fails now, and not after the others were measured
    error = shm_error() if "shm" in (settings.transports or BUILT_IN_TRANSPORTS) else ""
    mine, everyone = describe_self(context.rank, context.node, error), range(context.world_size)
    if context.device.type == "cuda":
        torch.cuda.set_device(context.device)
        mine = _with_gpu(mine, context.device)
    coordinator.post("start", mine.model_dump_json())
    coordinator.wait_for("start", everyone)
    ranks = [Rank.model_validate_json(text) for text in coordinator.read("start", everyone)]
    return make_plan(number_within_nodes(ranks), settings)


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
                timings=[],
            )
            for timing in _MEASURES[benchmark].sweep(transport, side, settings, coordinator.heartbeat):
                sweep.timings.append(timing)
                if side == 0:
                    coordinator.store.add("points done", 1)
            coordinator.post(topic, sweep.model_dump_json())
            coordinator.wait_for(topic, [peer])  # closing earlier could cut off the peer's last receive


def _progress_reporter(
    coordinator: Coordinator, points: int, text: str, progress: Callable[[float, str], None]
) -> Callable[[], None]:
    """Reports seldom, because whatever shows the report may need a core that is being timed."""
    due = 0.0

    def report() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + PROGRESS_EVERY_S
            progress(coordinator.store.add("points done", 0) / points, text)

    return report


def _collect(coordinator: Coordinator, plan: Plan) -> Iterator[Measurement]:
    for link, transports in plan.transports.items():
        for name in transports:
            texts = coordinator.read(f"{name} on {link.name}", [end.rank for end in link.ends])
            first, second = (_Sweep.model_validate_json(text) for text in texts)
            path = " to ".join(dict.fromkeys([first.nccl_path, second.nccl_path]))
            for timings in zip(first.timings, second.timings, strict=True):
                yield Measurement(link, name, first.on_gpu, timings, first.by_gpu_clock, path)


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
