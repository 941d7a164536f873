"""The trainers' side of sizing: measure small sizes, predict, then run the predicted size."""

import contextlib
import dataclasses
import math
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import ray.data
import torch.distributed as dist

from nighttrain.cluster.model import any_of
from nighttrain.cluster.nodes import holding_nodes, live_nodes
from nighttrain.cluster.spec import StageContext
from nighttrain.cluster.trainers import Trainer
from nighttrain.ingest import figures, steps
from nighttrain.ingest.batches import Batch
from nighttrain.ingest.benchmark import feed_of
from nighttrain.ingest.block import rows_of
from nighttrain.ingest.ledger import Ledger, check_every_row_once
from nighttrain.ingest.loaders.passes import Pass, open_tuned
from nighttrain.ingest.scaling import NOTICE_NODES_S
from nighttrain.ingest.settings import IngestSettings, SizingSettings
from nighttrain.ingest.sizing.model import MEASURED_SIZES, Supply
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.ingest.trace import Trace, trace_pass
from nighttrain.ingest.work import Work, cycle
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


def run_trials(
    context: StageContext, settings: SizingSettings, ingest: IngestSettings, data: DataSettings, trainer: Trainer
) -> Trials:
    layout, each = context.layout, ingest.accelerator_for(context.layout)[1]
    with contextlib.ExitStack() as held:
        bench = _Bench(context, settings, ingest, data, trainer, held)
        measured = [bench.trial(nodes, steps.skipping()) for nodes in MEASURED_SIZES]
        supply = Supply.fit(*(trial.rows_per_s for trial in measured))
        needed, most = supply.nodes_for(settings.target * each * layout.trainers), bench.group.max_nodes
        return Trials(measured, supply, needed, bench.trial(min(needed or most, most), steps.sleeping(each)))


class _Bench:
    def __init__(
        self,
        context: StageContext,
        settings: SizingSettings,
        ingest: IngestSettings,
        data: DataSettings,
        trainer: Trainer,
        held: contextlib.ExitStack,
    ) -> None:
        self.layout, self.trainer, self.held = context.layout, trainer, held
        self.settings, self.ingest, self.data = settings, ingest, data
        self.group, catalog = context.layout.with_role("data")[0], Catalog.load(context.data_folder)
        self.index, self.feed = catalog.splits["train"], feed_of(catalog, ingest, data, context.layout)

    def trial(self, count: int, stepper: steps.Stepper) -> Trial:
        nodes, start_s = self.trainer.from_rank_zero(lambda: self._nodes(count))
        batch, slots = self.ingest.batch_size, count * (self.group.cpus_per_node or 1)
        few = WARM_UP_BATCHES * batch * max(slots, self.trainer.world_size)
        noticed_at = time.monotonic() + (0 if start_s is None else NOTICE_NODES_S)
        warm_up = partial(self._run, self._open(nodes, few)[1], stepper, f"warming up {count} data nodes")
        warm_up()
        while any(self.trainer.gather(time.monotonic() < noticed_at)):
            warm_up()
        ranks = warm_up()
        rounds = max(3, math.ceil(figures.rows_per_s(ranks) * self.settings.seconds / STEADY_SHARE / few))
        work, blocks = self._open(nodes, rounds * few)
        ranks = self._run(blocks, stepper, f"measuring {count} data nodes")
        ledger = Ledger.total(trace.ledger for trace in ranks)
        used = ledger.nodes
        checks = [
            check_every_row_once(ledger, rows_of(work.rows)),
            ledger.check_readable(min(len(work.rows), len(self.index)), self.data.max_unreadable),
            Check(name="each size ran on its nodes", passed=used == set(nodes), detail=f"{len(used)} of {count} nodes"),
        ]
        return Trial(count, _steady_rows_per_s(ranks, max(slots, len(ranks))), start_s, checks)

    def _nodes(self, count: int) -> tuple[list[str], float | None]:
        began, were_up = time.monotonic(), len(live_nodes(self.layout, self.group)) >= count
        nodes = self.held.enter_context(holding_nodes(self.layout, self.group, count))
        return nodes[:count], None if were_up else time.monotonic() - began

    def _open(self, nodes: list[str], rows: int) -> tuple[Work, Pass]:
        cpus, selector = len(nodes) * (self.group.cpus_per_node or 1), {"ray.io/node-id": any_of(nodes)}
        feed = dataclasses.replace(self.feed, selector=self.feed.selector | selector, cpus=cpus)
        # Without a limit, Ray Data would ask the autoscaler for more nodes than this size has.
        options = ray.data.DataContext.get_current().execution_options
        options.resource_limits = ray.data.ExecutionResources.for_limits(cpu=cpus)
        work = cycle(self.index, rows, self.ingest.batch_size, feed.seed)
        return work, open_tuned(work, feed, self.trainer)

    def _run(self, blocks: Pass, stepper: steps.Stepper, text: str) -> list[Trace]:
        tick, trainer = Ticker(), self.trainer

        def step_and_report(batch: Batch) -> None:
            step(batch)
            if trainer.rank == 0:
                tick(None, text)

        dist.barrier()
        with stepper() as step:
            return trainer.gather(trace_pass(blocks(), trainer.device, self.ingest.batch_size, step_and_report))


def _steady_rows_per_s(ranks: list[Trace], slots: int) -> float:
    """A job of hours feels neither its pipeline's start nor the short tasks at its end, so both are left out.

    Slots tend to deliver together. Whole rounds of one batch from each are therefore counted, from the second on.
    """
    taken = np.sort(np.concatenate([trace.steps for trace in ranks]), order="ended_s")
    rounds = max(2, int(STEADY_SHARE * len(taken) / slots))
    steady = taken[slots - 1 : rounds * slots]
    return float(steady["rows"][1:].sum() / (steady["ended_s"][-1] - steady["ended_s"][0]))
