"""The sendrecv, signal and collectives stages: one Ray actor per rank, placed on the cluster's GPU nodes."""

import contextlib
import os
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nighttrain.cluster.jobs.failures import Failed, failure_of
from nighttrain.cluster.jobs.nodes import holding_nodes, node_names
from nighttrain.cluster.loopback import gloo_interface
from nighttrain.cluster.spec import StageContext
from nighttrain.p2p.placement import RankSlot, has_two_gpus, place_ranks
from nighttrain.p2p.settings import Benchmark, P2PSettings
from nighttrain.progress import Progress
from nighttrain.record import StageResult
from nighttrain.storage import Location, retry


@dataclass(frozen=True)
class _Job:
    benchmark: Benchmark
    settings: P2PSettings
    slots: list[RankSlot]
    on_gpus: bool
    table: Location


@ray.remote(num_cpus=0)
class _Rank:
    # torch is imported in the methods, so that the job's driver does not spend seconds on it.

    def host(self, timeout_s: float) -> str:
        from nighttrain.cluster.jobs.rendezvous import host_rendezvous

        self._store, place = host_rendezvous(ray.util.get_node_ip_address(), timeout_s)
        return place

    def gpus(self) -> list[str]:
        import torch  # noqa: F401 (all ranks import it at once, while rank 0 does)

        return [str(gpu) for gpu in ray.get_gpu_ids()]

    def run(self, job: _Job, rank: int, store_at: str, gpus_of_node: list[str]) -> StageResult | None:
        import torch

        from nighttrain.cluster.jobs.rendezvous import join_rendezvous
        from nighttrain.p2p.run import RankContext, run_rank

        slot, device = job.slots[rank], torch.device("cpu")
        os.environ.update(gloo_interface(ray.util.get_node_ip_address()))
        if job.on_gpus:
            # Peers reach each other's memory only if each sees the other's GPU. CUDA has not started yet.
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus_of_node)
            # By its place on the node, and not as Ray dealt them: a link's name must mean the same GPUs each night.
            device = torch.device("cuda", job.slots[:rank].count(slot))
        try:
            store = join_rendezvous(store_at, job.settings.timeout_s)
            context = RankContext(store, rank, len(job.slots), slot.name, device, slot.group.accelerator)
            return run_rank(
                job.benchmark, job.settings, context, _emit, lambda table: retry(partial(job.table.write_bytes, table))
            )
        except Exception as error:
            raise Failed(failure_of(error)) from error


def _emit(fraction: float, text: str) -> None:
    Progress(fraction=fraction, text=text).emit()


def sendrecv(context: StageContext, settings: P2PSettings) -> StageResult:
    return _run("sendrecv", settings, context)


def signal(context: StageContext, settings: P2PSettings) -> StageResult:
    return _run("signal", settings, context)


def collectives(context: StageContext, settings: P2PSettings) -> StageResult:
    return _run("collectives", settings.model_copy(update={"pairs": "all"}), context)


def _run(benchmark: Benchmark, settings: P2PSettings, context: StageContext) -> StageResult:
    layout, table = context.layout, context.job_folder / "links.parquet"
    slots = place_ranks(layout, settings.pairs)
    job = _Job(benchmark, settings, slots, has_two_gpus(layout), table)
    Progress(text=f"starting {len(slots)} ranks").emit()
    last_slots = {slot.group.name: slot for slot in slots}
    with contextlib.ExitStack() as held:
        nodes = {
            name: held.enter_context(holding_nodes(layout, slot.group, slot.node + 1))
            for name, slot in last_slots.items()
        }
        result = _run_ranks(job, nodes)
        names = node_names()
    if benchmark != "collectives":
        result.details["table"] = table.uri
    # A place in a group says which link it is from night to night, but not which machine to drain.
    machines = {slot.name: names[nodes[slot.group.name][slot.node]] for slot in slots}
    said = {word for note in result.notes for word in re.split(r"[\s/:,]", note)}
    result.notes += [f"{name} is {machine}." for name, machine in machines.items() if name in said]
    return result


def _run_ranks(job: _Job, nodes: dict[str, list[str]]) -> StageResult:
    slots = job.slots
    ranks: list[Any] = [
        _Rank.options(  # type: ignore[attr-defined]
            num_gpus=1 if job.on_gpus else 0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(nodes[slot.group.name][slot.node], soft=False),
        ).remote()
        for slot in slots
    ]
    store_at = ranks[0].host.remote(job.settings.timeout_s)
    gpus = ray.get([rank.gpus.remote() for rank in ranks])

    def gpus_beside(slot: RankSlot) -> list[str]:
        held = [gpu for other, its in zip(slots, gpus, strict=True) if other == slot for gpu in its]
        return sorted(held, key=lambda gpu: (len(gpu), gpu))  # 2 before 10

    running = [rank.run.remote(job, n, store_at, gpus_beside(slots[n])) for n, rank in enumerate(ranks)]
    result: StageResult = ray.get(running)[0]
    return result
