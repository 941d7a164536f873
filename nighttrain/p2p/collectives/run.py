"""One rank's part: the sweep within each node and across all, and the search for a slow node."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from pydantic import TypeAdapter

from nighttrain.cluster.jobs.rendezvous import join_process_group
from nighttrain.errors import InputError
from nighttrain.p2p.collectives import report
from nighttrain.p2p.collectives.measure import measure
from nighttrain.p2p.collectives.operations import whole_bytes
from nighttrain.p2p.collectives.report import Sweep
from nighttrain.p2p.collectives.search import Group, disjoint, slow_nodes
from nighttrain.p2p.coordinator import Coordinator
from nighttrain.p2p.ranks import Rank
from nighttrain.p2p.settings import FURTHER_GPU_SIZES, P2PSettings
from nighttrain.p2p.timing import Timing
from nighttrain.record import StageResult

ARRAYS_HELD = 10
"""An input, an output and what checks them. The other half of the free memory is for NCCL."""
_TIMINGS = TypeAdapter(list[Timing])


class Collectives:
    def __init__(
        self, ranks: list[Rank], rank: int, device: torch.device, settings: P2PSettings, coordinator: Coordinator
    ) -> None:
        self._ranks, self._rank, self._settings, self._coordinator = ranks, rank, settings, coordinator
        gpus = {each.gpu for each in ranks}
        has_gpus = None not in gpus and len(gpus) == len(ranks)
        asked = [name for name in settings.transports or [] if name in ("nccl", "gloo")]
        if asked == ["nccl"] and not has_gpus:
            raise InputError("p2p.transports: nccl cannot run: not every rank has a real GPU of its own.")
        self._transport = "nccl" if has_gpus and asked != ["gloo"] else "gloo"
        self._device = device if self._transport == "nccl" else torch.device("cpu")
        self._sizes = settings.message_sizes
        if settings.sizes is None and self._transport == "nccl":
            free = min(each.free_gpu_bytes for each in ranks)
            self._sizes += [size for size in FURTHER_GPU_SIZES if ARRAYS_HELD * size <= free]
        self._turns, self._search_rounds = itertools.count(), 0
        self._tested: list[Sweep] = []

    def run(self, progress: Callable[[float, str], None]) -> StageResult | None:
        nodes = tuple(dict.fromkeys(rank.node for rank in self._ranks))
        points = [(str(name), size) for name in self._settings.operations for size in self._sizes]
        self._announce(progress, 0, "within each node")
        sweeps = self._sweeps([(node,) for node in nodes if len(self._members((node,))) > 1], points)
        suspects = {}
        if len(nodes) > 1:
            self._announce(progress, 0.4, f"across {len(nodes)} nodes")
            sweeps += self._sweeps([nodes], points)
            self._announce(progress, 0.8, "looking for a slow node")
            # Nodes on one host compete for its cores, so that their whole is always slower than their pairs.
            are_apart = len({rank.host for rank in self._ranks}) == len(nodes) > 3
            whole = self._test([nodes])[0] if are_apart else None
            suspects = slow_nodes(nodes, whole, self._test, self._settings.slow_factor)
        self._coordinator.post("done")
        if self._rank:
            return None
        self._coordinator.wait_for("done", range(len(self._ranks)))
        factor = self._settings.slow_factor
        return report.stage_result(self._transport, sweeps, self._tested, suspects, self._search_rounds, factor)

    def _announce(self, progress: Callable[[float, str], None], fraction: float, text: str) -> None:
        if self._rank == 0:
            self._coordinator.report_progress(partial(progress, fraction, text))

    def _test(self, groups: list[Group]) -> list[float]:
        self._search_rounds += 1
        self._tested += (sweeps := self._sweeps(groups, [("all_reduce", max(self._sizes))]))
        return [1 / sweep.bus_gb_s(sweep.timings[0]) for sweep in sweeps]

    def _members(self, group: Group) -> list[Rank]:
        return [rank for rank in self._ranks if rank.node in group]

    def _sweeps(self, groups: list[Group], points: list[tuple[str, int]]) -> list[Sweep]:
        """Groups run at once unless they share a host. Every rank learns every group's times."""
        coordinator, members, sweeps = self._coordinator, {group: self._members(group) for group in groups}, {}
        hosts = {group: (str(group), *{rank.host for rank in members[group]}) for group in groups}
        for now in disjoint([*hosts.values()]):
            topic, running = f"turn {next(self._turns)}", [group for group in groups if hosts[group] in now]
            for group in running:
                if self._rank in (numbers := [rank.rank for rank in members[group]]):
                    self._sweep(topic, numbers, points)
            leaders = [members[group][0].rank for group in running]
            coordinator.wait_for(topic, leaders)
            for group, text in zip(running, coordinator.read(topic, leaders), strict=True):
                sweeps[group] = Sweep(group, len(members[group]), _TIMINGS.validate_json(text))
        return [sweeps[group] for group in groups]

    def _sweep(self, topic: str, members: list[int], points: list[tuple[str, int]]) -> None:
        coordinator, timeout_s = self._coordinator, self._settings.timeout_s
        coordinator.post(f"{topic} to open")
        coordinator.wait_for(f"{topic} to open", members)
        store = dist.PrefixStore(f"{topic}/store/{members[0]}", coordinator.store)
        # NCCL's watchdog ends the process, so it gets more time than our own deadline.
        timeout_s *= 2 if self._transport == "nccl" else 1
        join_process_group(store, members.index(self._rank), len(members), self._device, timeout_s)
        try:
            whole = dict.fromkeys((name, whole_bytes(name, size, len(members))) for name, size in points)
            timings = [measure(*point, self._device, self._settings, coordinator.heartbeat) for point in whole]
        except BaseException:
            if self._transport == "nccl" and dist.group.WORLD:  # an orderly end would wait for what never finished
                dist.group.WORLD.abort()
            raise
        else:
            coordinator.post(f"{topic} checked", _TIMINGS.dump_json(timings).decode())
            coordinator.wait_for(f"{topic} checked", members)
        finally:
            dist.destroy_process_group()
        if self._rank == members[0]:
            names = {rank.rank: rank.name for rank in self._ranks}
            for member, text in zip(members, coordinator.read(f"{topic} checked", members), strict=True):
                for timing, theirs in zip(timings, _TIMINGS.validate_json(text), strict=True):
                    if theirs.fault and not timing.fault.startswith("at "):
                        timing.fault = f"at {names[member]}, {theirs.fault}"
            coordinator.post(topic, _TIMINGS.dump_json(timings).decode())
