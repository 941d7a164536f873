"""The trainers' side of sizing: measure small sizes, predict, then run the predicted size."""

import contextlib
import dataclasses
import math
import time
from dataclasses import dataclass

import numpy as np
import ray.data

from nighttrain.cluster.gpus import Gpu
from nighttrain.cluster.jobs.nodes import holding_nodes, live_nodes
from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.cluster.model import any_of
from nighttrain.cluster.spec import StageContext
from nighttrain.ingest import figures
from nighttrain.ingest.benchmark import loader_config
from nighttrain.ingest.block import rows_of
from nighttrain.ingest.ledger import check_every_row_once
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.passes import Loader, open_tuned
from nighttrain.ingest.scaling import NOTICE_NODES_S
from nighttrain.ingest.settings import IngestSettings, SizingSettings
from nighttrain.ingest.sizing.model import MEASURED_SIZES, Supply
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.ingest.steps import Step, sleeping, timed_pass
from nighttrain.ingest.trace import Trace, total_ledger
from nighttrain.ingest.work import cycle
from nighttrain.progress import Ticker
from nighttrain.record import Check

WARM_UP_BATCHES = 2  # for each task slot
STEADY_SHARE = 0.7


@dataclass(frozen=True)
class Trial:
    nodes: int
    rows_per_s: float
    start_s: float | None
    """How long the added nodes took to join; None if they were up."""
    checks: list[Check]

    def busy(self, demand: float) -> float:
        """The share of their time that accelerators work, which together could take `demand` rows per second."""
        return min(1, self.rows_per_s / demand)


@dataclass(frozen=True)
class Trials:
    measured: list[Trial]
    supply: Supply
    needed: int | None
    checked: Trial
    gpu: Gpu | None = None


def run_trials(
    context: StageContext, settings: SizingSettings, ingest: IngestSettings, data: DataSettings, trainer: Trainer
) -> Trials:
    layout, catalog = context.layout, Catalog.load(context.data_folder)
    group, index = layout.with_role("data")[0], catalog.splits["train"]
    config = loader_config(catalog, ingest, data, layout)
    held, tick, batch_size = contextlib.ExitStack(), Ticker(), ingest.batch_size

    def hold_nodes(count: int) -> tuple[list[str], float | None]:
        began, were_up = time.monotonic(), len(live_nodes(layout, group)) >= count
        nodes = held.enter_context(holding_nodes(layout, group, count))
        return nodes[:count], None if were_up else time.monotonic() - began

    def run(blocks: Loader, step: Step, text: str) -> list[Trace]:
        return timed_pass(blocks, step, trainer, batch_size, lambda done: tick(None, text))

    def trial(count: int, step: Step) -> Trial:
        nodes, start_s = trainer.from_rank_zero(lambda: hold_nodes(count))
        noticed_at = time.monotonic() + (0 if start_s is None else NOTICE_NODES_S)
        cpus = count * (group.cpus_per_node or 1)
        slots, on_nodes = max(cpus, trainer.world_size), _confined(config, nodes, cpus)

        few = WARM_UP_BATCHES * batch_size * slots
        blocks = open_tuned(cycle(index, few, batch_size, config.seed), on_nodes, trainer)
        text = f"warming up {count} data nodes"
        run(blocks, step, text)
        while any(trainer.gather(time.monotonic() < noticed_at)):
            run(blocks, step, text)
        rate = figures.rows_per_s(run(blocks, step, text))

        rounds = max(3, math.ceil(rate * settings.seconds / STEADY_SHARE / few))
        work = cycle(index, rounds * few, batch_size, config.seed)
        ranks = run(open_tuned(work, on_nodes, trainer), step, f"measuring {count} data nodes")
        ledger = total_ledger(ranks)
        used = ledger.nodes
        checks = [
            check_every_row_once(ledger, rows_of(work.rows)),
            ledger.check_readable(min(len(work.rows), len(index)), data.max_unreadable),
            Check(name="each size ran on its nodes", passed=used == set(nodes), detail=f"{len(used)} of {count} nodes"),
        ]
        return Trial(count, _steady_rows_per_s(ranks, slots), start_s, checks)

    gpu = trainer.gather(trainer.gpu)[0]  # all ranks must try the same sizes
    each = ingest.accelerator_for(layout, gpu).rows_per_s
    with held:
        measured = [trial(count, Step()) for count in MEASURED_SIZES]
        supply = Supply.fit(*(one.rows_per_s for one in measured))
        needed, most = supply.nodes_for(settings.target * each * layout.trainers), group.max_nodes
        return Trials(measured, supply, needed, trial(min(needed or most, most), sleeping(each)), gpu)


def _confined(config: LoaderConfig, nodes: list[str], cpus: int) -> LoaderConfig:
    # Without a limit, Ray Data would ask the autoscaler for more nodes than this size has.
    options = ray.data.DataContext.get_current().execution_options
    options.resource_limits = ray.data.ExecutionResources.for_limits(cpu=cpus)
    return dataclasses.replace(config, selector=config.selector | {"ray.io/node-id": any_of(nodes)}, cpus=cpus)


def _steady_rows_per_s(ranks: list[Trace], slots: int) -> float:
    """A job of hours feels neither its pipeline's start nor the short tasks at its end, so both are left out.

    Slots tend to deliver together. Whole rounds of one batch from each are therefore counted, from the second on.
    """
    taken = np.sort(np.concatenate([trace.steps for trace in ranks]), order="ended_s")
    rounds = max(2, int(STEADY_SHARE * len(taken) / slots))
    steady = taken[slots - 1 : rounds * slots]
    return float(steady["rows"][1:].sum() / (steady["ended_s"][-1] - steady["ended_s"][0]))
