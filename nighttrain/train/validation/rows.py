"""The rows that a checkpoint is scored on: images that Ray Data decodes, or those of a map-style data set."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import ray.data
import torch

from nighttrain.cluster.jobs.nodes import this_node
from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.errors import InputError
from nighttrain.ingest.batches import batches
from nighttrain.ingest.block import Block, Rows, rows_of
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.loaders import tuned
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.passes import open_tuned
from nighttrain.ingest.sources import Catalog
from nighttrain.ingest.work import BLOCK_ROWS, cycle
from nighttrain.train.feeds.indexed import load, numbered
from nighttrain.train.job import Job
from nighttrain.train.workloads.base import Workload

Batches = Iterator[tuple[torch.Tensor, torch.Tensor, Rows]]


class ImageRows:
    """Labelled by the checkpoint's own label map, whatever classes the data has now."""

    def __init__(self, job: Job, workers: int) -> None:
        layout, recipe, catalog = job.context.layout, job.recipe, Catalog.load(job.context.data_folder)
        index, position = catalog.splits["val"], {name: label for label, name in enumerate(recipe.classes)}
        labels = np.array([position.get(name, -1) for name in catalog.classes], np.int32)[index["label"].to_numpy()]
        if (labels < 0).any():
            stranger = catalog.classes[index["label"][int(labels.argmin())].as_py()]
            raise InputError(f"the validation data has the class {stranger}, which the checkpoint was not trained on")
        index = index.set_column(index.schema.get_field_index("label"), "label", pa.array(labels))

        transform = Transform(recipe.image_size, recipe.augmentation, job.data.max_pixels).for_evaluation()
        config = LoaderConfig(catalog.source, transform, recipe.seed, layout.data_selector, layout.loading_cpus)
        if job.validation.fn != "inline":
            cpus = sum(group.max_cpus for group in layout.with_role("validate"))
            config = dataclasses.replace(config, selector=layout.validation_selector, cpus=cpus)
        self._config, self._work = config, cycle(index, len(index), min(BLOCK_ROWS, math.ceil(len(index) / workers)))
        self.due = rows_of(self._work.rows)

    def dataset(self) -> ray.data.Dataset:
        """Each of its rows is a block."""
        return tuned.dataset(self._work, self._config)

    def share(self, trainer: Trainer) -> Callable[[], Iterator[Block]]:
        return open_tuned(self._work, self._config, trainer)

    def blocks(self) -> Iterator[Block]:
        return tuned.blocks(self.dataset().iterator())


class IndexedRows:
    """A block only names its rows. Whoever scores it loads them."""

    def __init__(self, size: int, workers: int) -> None:
        self.due = numbered(np.arange(size))
        self._cuts = list(itertools.pairwise([*range(0, size, min(BLOCK_ROWS, math.ceil(size / workers))), size]))

    def dataset(self) -> ray.data.Dataset:
        return ray.data.from_items([{"cut": list(cut)} for cut in self._cuts], override_num_blocks=len(self._cuts))

    def share(self, trainer: Trainer) -> Callable[[], Iterator[Block]]:
        return partial(_named_blocks, self._cuts[trainer.rank :: trainer.world_size])

    def blocks(self) -> Iterator[Block]:
        return _named_blocks(self._cuts)


ValidationRows = ImageRows | IndexedRows


def validation_rows(job: Job, workload: Workload, workers: int) -> ValidationRows:
    dataset = workload.dataset("val")
    return ImageRows(job, workers) if dataset is None else IndexedRows(len(dataset), workers)


def unpack(table: pa.Table) -> Iterator[Block]:
    """Of either kind of `dataset`."""
    return _named_blocks(table["cut"].to_pylist()) if "cut" in table.column_names else tuned.unpack(table)


def _named_blocks(cuts: Iterable[tuple[int, int]]) -> Iterator[Block]:
    return (Block(numbered(np.arange(start, stop)), None, nodes=(this_node(),)) for start, stop in cuts)


def batches_of(workload: Workload, blocks: Iterable[Block], device: torch.device, size: int) -> Batches:
    if (dataset := workload.dataset("val")) is None:
        yield from ((batch.images, batch.labels, batch.rows) for batch in batches(blocks, device, size))
        return
    for block in blocks:
        for start in range(0, len(block.rows), size):
            rows = block.rows[start : start + size]
            yield *load(workload, dataset, rows, device), rows
