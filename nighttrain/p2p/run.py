"""One rank's part in a benchmark: meet the others, measure its pairs round by round, and on rank 0 report."""

import time
from collections.abc import Callable, Iterator, Sized
from contextlib import closing, contextmanager

import torch
from pydantic import BaseModel
from torch.distributed import PrefixStore, Store

from nighttrain.errors import InfrastructureError, InputError, NighttrainError, UserCodeError
from nighttrain.p2p.availability import shm_obstacle
from nighttrain.p2p.coordinator import Coordinator
from nighttrain.p2p.plan import Plan, make_plan
from nighttrain.p2p.ranks import Link, Rank, describe_self, number_within_nodes
from nighttrain.p2p.sendrecv import measure as sendrecv_measure
from nighttrain.p2p.sendrecv import report as sendrecv_report
from nighttrain.p2p.settings import BUILT_IN_TRANSPORTS, Benchmark, P2PSettings
from nighttrain.p2p.signal import measure as signal_measure
from nighttrain.p2p.signal import report as signal_report
from nighttrain.p2p.timing import Measurement, Timing
from nighttrain.p2p.transports import Endpoint, find_factory
from nighttrain.record import StageResult

PROGRESS_EVERY_S = 3.0

_POINTS: dict[str, Callable[[P2PSettings], Sized]] = {
    "sendrecv": sendrecv_measure.points,
    "signal": signal_measure.points,
}
_SWEEPS = {"sendrecv": sendrecv_measure.sweep, "signal": signal_measure.sweep}
_REPORTS = {"sendrecv": sendrecv_report.stage_result, "signal": signal_report.stage_result}


class _Sweep(BaseModel):
    """One end's timings over one transport, as they travel to rank 0."""

    on_gpu: bool
    timings: list[Timing]


def run_rank(
    benchmark: Benchmark,
    settings: P2PSettings,
    *,
    store: Store,
    rank: int,
    world_size: int,
    node: str,
    device: torch.device,
    progress: Callable[[float, str], None],
) -> StageResult | None:
    """Every rank calls this. Rank 0 alone calls `progress` and gets the result, and is the last to use the store.

    A wrong payload is a failed check in the result. A dead or stalled peer raises InfrastructureError.
    """
    if world_size < 2:
        raise InputError(f"{benchmark} needs at least two ranks, and has {world_size}")
    started = time.monotonic()
    with _named_failures("joining the other ranks"):
        coordinator = Coordinator(store, benchmark, rank, settings.timeout_s)
    try:
        with _named_failures(f"rank {rank} on {node}"), _one_thread():
            plan = _agree_on_plan(coordinator, settings, rank, world_size, node, device)
            points = len(_POINTS[benchmark](settings)) * sum(map(len, plan.transports.values()))
            for number, links in enumerate(plan.rounds):
                if rank == 0:
                    names = ", ".join(link.name for link in links) if len(links) < 3 else f"{len(links)} pairs"
                    text = f"round {number + 1} of {len(plan.rounds)}: {names}"
                    coordinator.on_tick = _progress_reporter(coordinator, points, text, progress)
                    coordinator.on_tick()
                for link in links:
                    if rank in (link.first.rank, link.second.rank):
                        _measure_link(benchmark, settings, coordinator, link, plan.transports[link], rank, device)
                coordinator.post(f"round {number + 1}")
                if rank == 0 or links is not plan.rounds[-1]:
                    coordinator.wait_for(f"round {number + 1}", range(world_size))
            if rank != 0:
                return None
            measurements = list(_collect(coordinator, plan))
    except NighttrainError as error:
        first = coordinator.fail(error)
        if first is error:
            raise
        raise first from error
    result = _REPORTS[benchmark](measurements, plan, settings)
    result.seconds = time.monotonic() - started
    result.details = {"rounds": [[link.name for link in links] for links in plan.rounds]}
    progress(1.0, result.summary)
    return result


def _agree_on_plan(
    coordinator: Coordinator, settings: P2PSettings, rank: int, world_size: int, node: str, device: torch.device
) -> Plan:
    for name in settings.transports or []:
        find_factory(name)  # a misspelt one fails now, and not after the others were measured
    if device.type == "cuda":
        torch.cuda.set_device(device)
    obstacle = shm_obstacle() if "shm" in (settings.transports or BUILT_IN_TRANSPORTS) else ""
    coordinator.post("start", describe_self(rank, node, device, obstacle).model_dump_json())
    coordinator.wait_for("start", range(world_size))
    ranks = [Rank.model_validate_json(text) for text in coordinator.read("start", range(world_size))]
    return make_plan(number_within_nodes(ranks), settings)


def _measure_link(
    benchmark: Benchmark,
    settings: P2PSettings,
    coordinator: Coordinator,
    link: Link,
    transports: list[str],
    rank: int,
    device: torch.device,
) -> None:
    side = 0 if rank == link.first.rank else 1
    peer = link.ends[1 - side].rank
    for name in transports:
        topic = f"{name} on {link.name}"
        coordinator.post(f"{topic} to open")
        coordinator.wait_for(f"{topic} to open", [peer])
        endpoint = Endpoint(PrefixStore(f"{topic}/store", coordinator.store), side, rank, peer, device, settings)
        with _named_failures(topic, users_code=name not in BUILT_IN_TRANSPORTS):
            transport = find_factory(name)(endpoint)
            with closing(transport), _reported_before_closing(coordinator, topic, name):
                timings = []
                for timing in _SWEEPS[benchmark](transport, side, settings, coordinator.heartbeat):
                    timings.append(timing)
                    if side == 0:
                        coordinator.store.add("points done", 1)
                sweep = _Sweep(on_gpu=transport.device.type == "cuda", timings=timings)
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
            for timings in zip(first.timings, second.timings, strict=True):
                yield Measurement(link, name, first.on_gpu, timings)


@contextmanager
def _reported_before_closing(coordinator: Coordinator, topic: str, transport: str) -> Iterator[None]:
    """Closing makes the peer fail too, and its "connection closed" must not be taken for the cause."""
    try:
        with _named_failures(topic, users_code=transport not in BUILT_IN_TRANSPORTS):
            yield
    except NighttrainError as error:
        coordinator.fail(error)
        raise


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


@contextmanager
def _one_thread() -> Iterator[None]:
    """After writing a payload, torch's idle pool threads would spin on the cores that are being timed."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
