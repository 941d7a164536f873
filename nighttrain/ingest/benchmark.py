"""The trainers' side of the ingest benchmark: one short pass to warm up, then the timed repeats."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ray.data import DataIterator

from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.cluster.model import Layout
from nighttrain.cluster.spec import StageContext
from nighttrain.common.settings import is_users
from nighttrain.ingest.block import rows_of
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.ledger import Ledger, check_every_row_once, worst
from nighttrain.ingest.loaders import users
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.passes import Loader, dataloader_workers, open_loader
from nighttrain.ingest.loaders.ray_data import place_data_tasks, sequential_reads
from nighttrain.ingest.settings import Accelerator, IngestSettings
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.ingest.steps import Step, sleeping, timed_pass
from nighttrain.ingest.throttled import ThrottledSource
from nighttrain.ingest.trace import Trace, total_ledger
from nighttrain.ingest.work import BLOCK_ROWS, cycle
from nighttrain.progress import Ticker
from nighttrain.record import Check

# Ray's costs are per block, so larger is cheaper. Twice this gains a twentieth, and makes small object stores spill.
BLOCK_BYTES = 30 << 20

ModelStep = Callable[[Catalog, Trainer], Step]


@dataclass(frozen=True)
class Passes:
    """Of one loader."""

    warm_up: list[Trace]
    """By rank."""
    repeats: list[list[Trace]]
    """By repeat, then by rank."""
    every_row_once: Check
    rows: int
    """How many a repeat asks for."""
    readers: int | None
    """How many tasks read apart from the decoders, if any did."""


@dataclass(frozen=True)
class Measurements:
    chosen: Passes
    reference: Passes | None
    rows_in_data: int
    dataloader_workers: int
    """Over all trainers."""
    accelerator: Accelerator


@dataclass(frozen=True)
class _Pipeline:
    timed: Loader
    warm_up: Loader
    rows: int
    check: Callable[[Ledger], Check]
    readers: int | None = None


def measure(
    context: StageContext, settings: IngestSettings, data: DataSettings, model: ModelStep, trainer: Trainer
) -> Measurements:
    layout, catalog = context.layout, Catalog.load(context.data_folder)
    step, accelerator = Step(), settings.accelerator_for(layout, trainer.gather(trainer.gpu)[0])
    if settings.step == "emulated":
        step = sleeping(accelerator.rows_per_s)
    elif settings.step == "model":
        step = model(catalog, trainer)

    def passes(of: IngestSettings, step: Step, fractions: tuple[float, float]) -> Passes:
        opened = _users if is_users(of.loader) else partial(_built_in, catalog)
        return _run(opened(of, data, layout, trainer), of, step, trainer, fractions)

    share = settings.reference_share
    chosen, reference = passes(settings, step, (0, 0.5 if share else 1)), None
    if share:
        rows = max(layout.trainers, math.ceil(share * settings.rows_for(layout)))
        reference = passes(settings.model_copy(update={"loader": "reference", "rows": rows}), Step(), (0.5, 1))
    workers = sum(trainer.gather(dataloader_workers()))
    return Measurements(chosen, reference, len(catalog.splits["train"]), workers, accelerator)


def _run(
    pipeline: _Pipeline, settings: IngestSettings, step: Step, trainer: Trainer, fractions: tuple[float, float]
) -> Passes:
    """`fractions` are how far the stage is before and after."""

    def one_pass(blocks: Loader, number: int) -> list[Trace]:
        tick, text = Ticker(), f"repeat {number} of {settings.repeats}" if number else "warming up"
        text = f"{settings.loader}: {text}" if fractions[0] else text

        def report(done: int) -> None:
            part = max(0, number - 1 + min(1, done / pipeline.rows)) / settings.repeats
            tick(fractions[0] + part * (fractions[1] - fractions[0]), text)

        return timed_pass(blocks, step, trainer, settings.batch_size, report)

    warm_up = one_pass(pipeline.warm_up, 0)
    repeats = [one_pass(pipeline.timed, number + 1) for number in range(settings.repeats)]
    check = worst(pipeline.check(total_ledger(ranks)) for ranks in repeats)
    return Passes(warm_up, repeats, check, pipeline.rows, pipeline.readers)


def _built_in(
    catalog: Catalog, settings: IngestSettings, data: DataSettings, layout: Layout, trainer: Trainer
) -> _Pipeline:
    index, rows, loader = catalog.splits["train"], settings.rows_for(layout), settings.loader
    config, block_rows = loader_config(catalog, settings, data, layout), _block_rows(settings, rows, layout)
    work = cycle(index, rows, block_rows, data.seed)
    timed = open_loader(loader, work, config, trainer)
    pipeline = _Pipeline(timed, timed, rows, partial(check_every_row_once, due=rows_of(work.rows)))
    if catalog.source.is_sequential and loader in ("tuned", "reference"):
        pipeline = replace(pipeline, readers=min(config.sequential_readers, len(sequential_reads(work))))
    # The warm-up gives every task slot a block or two, so that no repeat pays for a worker's imports.
    # A DataLoader's workers serve one set of rows, so it warms up on them all.
    few = 2 * block_rows * max(layout.loading_cpus, layout.trainers)
    if rows <= few or loader == "torch":
        return pipeline
    return replace(pipeline, warm_up=open_loader(loader, cycle(index, few, block_rows, data.seed), config, trainer))


def _users(settings: IngestSettings, data: DataSettings, layout: Layout, trainer: Trainer) -> _Pipeline:
    def split() -> tuple[list[DataIterator], int]:
        offered = {"path": data.path, "image_size": settings.image_size, "batch_size": settings.batch_size}
        dataset, rows = users.dataset(settings.loader, settings.rows_for(layout), **offered)
        return dataset.streaming_split(trainer.world_size, equal=False), rows

    place_data_tasks(layout.data_selector)
    shards, rows = trainer.from_rank_zero(split)
    blocks = partial(users.blocks, settings.loader, shards[trainer.rank], settings.batch_size, settings.step == "model")
    return _Pipeline(blocks, blocks, rows, partial(users.check_rows, due=rows))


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
