"""The trainers' side of the ingest benchmark: one short pass to warm up, then the timed repeats."""

from dataclasses import dataclass

import torch.distributed as dist

from nighttrain.cluster.model import Layout
from nighttrain.cluster.spec import StageContext
from nighttrain.cluster.trainers import Trainer
from nighttrain.ingest import steps
from nighttrain.ingest.batches import Batch
from nighttrain.ingest.block import rows_of
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.ledger import Ledger, check_every_row_once, worst
from nighttrain.ingest.loaders.feed import Feed
from nighttrain.ingest.loaders.passes import Pass, dataloader_workers, open_loader
from nighttrain.ingest.loaders.ray_data import parquet_reads
from nighttrain.ingest.settings import IngestSettings
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.ingest.sources.throttled import ThrottledSource
from nighttrain.ingest.trace import Trace, trace_pass
from nighttrain.ingest.work import BLOCK_ROWS, Work, cycle
from nighttrain.progress import Ticker
from nighttrain.record import Check
from nighttrain.train.job import make_recipe
from nighttrain.train.settings import TrainSettings

# Ray's costs are per block, so larger is cheaper, until glibc maps each one afresh from 32 MiB on.
BLOCK_BYTES = 30 << 20


@dataclass(frozen=True)
class Measurements:
    warm_up: list[Trace]
    """By rank."""
    repeats: list[list[Trace]]
    """By repeat, then by rank."""
    every_row_once: Check
    files: int
    """How many different rows a repeat asks for."""
    readers: int | None
    """How many tasks read Parquet apart from the decoders, if any did."""
    dataloader_workers: int
    """Over all trainers."""


def measure(
    context: StageContext, settings: IngestSettings, data: DataSettings, train: TrainSettings | None, trainer: Trainer
) -> Measurements:
    layout, catalog = context.layout, Catalog.load(context.data_folder)
    index, rows = catalog.splits["train"], settings.rows_for(layout)
    feed = feed_of(catalog, settings, data, layout)
    block_rows = _block_rows(settings, rows, layout)
    work = cycle(index, rows, block_rows, data.seed)
    stepper = _stepper(settings, train, catalog, layout, trainer)

    def run(blocks: Pass, of: Work, number: int) -> list[Trace]:
        text = f"repeat {number} of {settings.repeats}" if number else "warming up"
        tick, seen = Ticker(), 0

        def step_and_report(batch: Batch) -> None:
            nonlocal seen
            step(batch)
            seen += len(batch.rows) * trainer.world_size
            if trainer.rank == 0:
                tick(max(0, number - 1 + min(1, seen / len(of.rows))) / settings.repeats, text)

        dist.barrier()
        with stepper() as step:
            trace = trace_pass(blocks(), trainer.device, settings.batch_size, step_and_report)
        return trainer.gather(trace)

    # The warm-up gives every task slot a block or two, so that no repeat pays for a worker's imports.
    # A DataLoader's workers serve one set of rows, so it warms up on them all.
    timed = open_loader(settings.loader, work, feed, trainer)
    few = 2 * block_rows * max(layout.loading_cpus, layout.trainers)
    if rows <= few or settings.loader == "torch":
        warm_up = run(timed, work, 0)
    else:
        start = cycle(index, few, block_rows, data.seed)
        warm_up = run(open_loader(settings.loader, start, feed, trainer), start, 0)
    repeats = [run(timed, work, number + 1) for number in range(settings.repeats)]

    ledgers = [Ledger.total(trace.ledger for trace in traces) for traces in repeats]
    reads_apart = catalog.source.embedded and settings.loader in ("tuned", "reference")
    return Measurements(
        warm_up,
        repeats,
        worst(check_every_row_once(ledger, rows_of(work.rows)) for ledger in ledgers),
        files=min(rows, len(index)),
        readers=min(feed.parquet_readers, len(parquet_reads(work))) if reads_apart else None,
        dataloader_workers=sum(trainer.gather(dataloader_workers())),
    )


def feed_of(catalog: Catalog, settings: IngestSettings, data: DataSettings, layout: Layout) -> Feed:
    source, transform = catalog.source, Transform(settings.image_size, "imagenet", data.max_pixels)
    if settings.node_rows_per_s:
        tasks_per_node = max(group.cpus_per_node or 1 for group in layout.loading_groups)
        source = ThrottledSource(**vars(source), rows_per_s=settings.node_rows_per_s / tasks_per_node)
    return Feed(source, transform, data.seed, layout.data_selector, layout.loading_cpus)


def _block_rows(settings: IngestSettings, rows: int, layout: Layout) -> int:
    """Whole batches: about BLOCK_BYTES of them, but few enough that the last blocks leave nobody idle for long."""
    size = settings.batch_size
    fitting = BLOCK_BYTES // (3 * settings.image_size**2)
    wanted = {"torch": size, "reference": min(fitting, BLOCK_ROWS)}.get(settings.loader, fitting)
    wanted = min(wanted, max(BLOCK_ROWS, rows // (16 * layout.loading_cpus)))
    return max(1, min(max(1, wanted // size) * size, rows // layout.trainers))


def _stepper(
    settings: IngestSettings, train: TrainSettings | None, catalog: Catalog, layout: Layout, trainer: Trainer
) -> steps.Stepper:
    match settings.step:
        case "skip":
            return steps.skipping()
        case "emulated":
            return steps.sleeping(settings.accelerator_for(layout)[1])
        case "model":
            assert train is not None
            return steps.training(make_recipe(train, catalog, layout.trainers), trainer)
