"""The trainers' side of the ingest benchmark: one short pass to warm up, then the timed repeats."""

from collections.abc import Callable
from dataclasses import dataclass

from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.cluster.model import Layout
from nighttrain.cluster.spec import StageContext
from nighttrain.ingest.block import rows_of
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.ledger import check_every_row_once, worst
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.passes import Loader, dataloader_workers, open_loader
from nighttrain.ingest.loaders.ray_data import parquet_reads
from nighttrain.ingest.settings import Accelerator, IngestSettings
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.ingest.steps import Step, sleeping, timed_pass
from nighttrain.ingest.throttled import ThrottledSource
from nighttrain.ingest.trace import Trace, total_ledger
from nighttrain.ingest.work import BLOCK_ROWS, ReadPlan, cycle
from nighttrain.progress import Ticker
from nighttrain.record import Check

# Ray's costs are per block, so larger is cheaper, until glibc maps each one afresh from 32 MiB on.
BLOCK_BYTES = 30 << 20

ModelStep = Callable[[Catalog, Trainer], Step]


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
    accelerator: Accelerator


def measure(
    context: StageContext, settings: IngestSettings, data: DataSettings, model: ModelStep, trainer: Trainer
) -> Measurements:
    layout, catalog = context.layout, Catalog.load(context.data_folder)
    index, rows = catalog.splits["train"], settings.rows_for(layout)
    config = loader_config(catalog, settings, data, layout)
    block_rows = _block_rows(settings, rows, layout)
    work = cycle(index, rows, block_rows, data.seed)
    step, accelerator = Step(), settings.accelerator_for(layout, trainer.gather(trainer.gpu)[0])
    if settings.step == "emulated":
        step = sleeping(accelerator.rows_per_s)
    elif settings.step == "model":
        step = model(catalog, trainer)

    def run(blocks: Loader, of: ReadPlan, number: int) -> list[Trace]:
        tick, text = Ticker(), f"repeat {number} of {settings.repeats}" if number else "warming up"

        def report(done: int) -> None:
            tick(max(0, number - 1 + min(1, done / len(of.rows))) / settings.repeats, text)

        return timed_pass(blocks, step, trainer, settings.batch_size, report)

    # The warm-up gives every task slot a block or two, so that no repeat pays for a worker's imports.
    # A DataLoader's workers serve one set of rows, so it warms up on them all.
    timed = open_loader(settings.loader, work, config, trainer)
    few = 2 * block_rows * max(layout.loading_cpus, layout.trainers)
    if rows <= few or settings.loader == "torch":
        warm_up = run(timed, work, 0)
    else:
        start = cycle(index, few, block_rows, data.seed)
        warm_up = run(open_loader(settings.loader, start, config, trainer), start, 0)
    repeats = [run(timed, work, number + 1) for number in range(settings.repeats)]

    reads_apart = catalog.source.embedded and settings.loader in ("tuned", "reference")
    return Measurements(
        warm_up,
        repeats,
        worst(check_every_row_once(total_ledger(ranks), rows_of(work.rows)) for ranks in repeats),
        files=min(rows, len(index)),
        readers=min(config.parquet_readers, len(parquet_reads(work))) if reads_apart else None,
        dataloader_workers=sum(trainer.gather(dataloader_workers())),
        accelerator=accelerator,
    )


def loader_config(catalog: Catalog, settings: IngestSettings, data: DataSettings, layout: Layout) -> LoaderConfig:
    source, transform = catalog.source, Transform(settings.image_size, "imagenet", data.max_pixels)
    if settings.node_rows_per_s:
        tasks_per_node = max(group.cpus_per_node or 1 for group in layout.loading_groups)
        source = ThrottledSource(**vars(source), rows_per_s=settings.node_rows_per_s / tasks_per_node)
    return LoaderConfig(source, transform, data.seed, layout.data_selector, layout.loading_cpus)


def _block_rows(settings: IngestSettings, rows: int, layout: Layout) -> int:
    """Whole batches: about BLOCK_BYTES of them, but few enough that the last blocks leave nobody idle for long."""
    size = settings.batch_size
    fitting = BLOCK_BYTES // (3 * settings.image_size**2)
    wanted = {"torch": size, "reference": min(fitting, BLOCK_ROWS)}.get(settings.loader, fitting)
    wanted = min(wanted, max(BLOCK_ROWS, rows // (16 * layout.loading_cpus)))
    return max(1, min(max(1, wanted // size) * size, rows // layout.trainers))
