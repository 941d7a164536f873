"""The trainers' side of sizing: measure small sizes, predict, then run the predicted size."""

import contextlib
import dataclasses
import time
from dataclasses import dataclass

import ray.data
import torch.distributed as dist

from nighttrain.cluster.model import any_of
from nighttrain.cluster.nodes import holding_nodes, live_nodes
from nighttrain.cluster.spec import StageContext
from nighttrain.cluster.trainers import Trainer
from nighttrain.ingest import figures, steps
from nighttrain.ingest.batches import Batch
from nighttrain.ingest.benchmark import feed_of
from nighttrain.ingest.ledger import Ledger, check_every_row_once
from nighttrain.ingest.loaders.passes import open_tuned
from nighttrain.ingest.parcel import rows_of
from nighttrain.ingest.settings import IngestSettings, SizingSettings
from nighttrain.ingest.sizing.model import MEASURED_SIZES, Supply
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.ingest.trace import Trace, trace_pass
from nighttrain.ingest.work import cycle
from nighttrain.progress import Ticker
from nighttrain.record import Check

WARM_UP_BATCHES = 2  # for each task slot


@dataclass(frozen=True)
class Trial:
    nodes: int
    rows_per_s: float
    utilization: float | None
    start_s: float | None
    """How long the added nodes took to join; None if they were up."""
    checks: list[Check]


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
        self.layout, self.settings, self.ingest, self.trainer, self.held = (
            context.layout,
            settings,
            ingest,
            trainer,
            held,
        )
        self.group, catalog = context.layout.with_role("data")[0], Catalog.load(context.data_folder)
        self.index, self.feed = catalog.splits["train"], feed_of(catalog, ingest, data, context.layout)

    def trial(self, count: int, stepper: steps.Stepper) -> Trial:
        nodes, start_s = self.trainer.from_rank_zero(lambda: self._nodes(count))
        batch, slots = self.ingest.batch_size, count * (self.group.cpus_per_node or 1)
        few = WARM_UP_BATCHES * batch * max(slots, self.trainer.world_size)
        self._pass(nodes, few, stepper, f"warming up {count} data nodes")
        rate = figures.rows_per_s(self._pass(nodes, few, stepper, f"warming up {count} data nodes")[0])
        rounds = max(2, round(rate * self.settings.seconds / few))
        ranks, once = self._pass(nodes, rounds * few, stepper, f"measuring {count} data nodes")
        used = Ledger.total(trace.ledger for trace in ranks).nodes
        placed = Check(
            name="each size ran on its nodes", passed=used <= set(nodes), detail=f"{len(used)} of {count} nodes"
        )
        return Trial(count, _steady_rows_per_s(ranks), figures.utilization(ranks), start_s, [once, placed])

    def _nodes(self, count: int) -> tuple[list[str], float | None]:
        began, were_up = time.monotonic(), len(live_nodes(self.layout, self.group)) >= count
        nodes = self.held.enter_context(holding_nodes(self.layout, self.group, count))
        return nodes[:count], None if were_up else time.monotonic() - began

    def _pass(self, nodes: list[str], rows: int, stepper: steps.Stepper, text: str) -> tuple[list[Trace], Check]:
        cpus, tick = len(nodes) * (self.group.cpus_per_node or 1), Ticker()
        feed = dataclasses.replace(
            self.feed, selector=self.feed.selector | {"ray.io/node-id": any_of(nodes)}, cpus=cpus
        )
        # Without a limit, Ray Data would ask the autoscaler for more nodes than this size has.
        options = ray.data.DataContext.get_current().execution_options
        options.resource_limits = ray.data.ExecutionResources.for_limits(cpu=cpus)
        work = cycle(self.index, rows, self.ingest.batch_size, feed.seed)
        parcels = open_tuned(work, feed, self.trainer)

        def step_and_report(batch: Batch) -> None:
            step(batch)
            if self.trainer.rank == 0:
                tick(None, text)

        dist.barrier()
        with stepper() as step:
            ranks = self.trainer.gather(
                trace_pass(parcels(), self.trainer.device, self.ingest.batch_size, step_and_report)
            )
        return ranks, check_every_row_once(Ledger.total(trace.ledger for trace in ranks), rows_of(work.rows))


def _steady_rows_per_s(ranks: list[Trace]) -> float:
    """From each rank's first batch on: a job of hours does not feel the start of its pipeline."""
    steady = [trace for trace in ranks if len(trace.steps) > 1]
    return sum(float(trace.steps["rows"][1:].sum() / (trace.seconds - trace.steps["ended_s"][0])) for trace in steady)
