"""Opens any loader on a trainer. Every rank calls these together, and each gets its own share."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import ray.data
import ray.train
import torch

from nighttrain.cluster.jobs.nodes import this_node
from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.cluster.machine import cores
from nighttrain.ingest.block import Block, rows_of
from nighttrain.ingest.loaders import tuned
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.ray_data import place_data_tasks
from nighttrain.ingest.work import ReadPlan

Loader = Callable[[], Iterator[Block]]
"""Each call goes through the rank's share again, loading it afresh."""


def open_loader(name: str, work: ReadPlan, config: LoaderConfig, trainer: Trainer) -> Loader:
    # The baselines are imported late, since torchvision takes every trainer seconds.
    match name:
        case "tuned":
            return open_tuned(work, config, trainer)
        case "reference":
            from nighttrain.ingest.loaders import reference

            return partial(reference.blocks, _share(lambda: reference.dataset(work, config), config, trainer))
        case "torch":
            from nighttrain.ingest.loaders import dataloader

            mine = work.reads()[trainer.rank :: trainer.world_size]
            workers_here = dataloader_workers() * ray.train.get_context().get_local_world_size()
            dataloader.require_shared_memory(work, config, workers_here)
            loader = dataloader.data_loader(mine, config, dataloader_workers())
            return partial(dataloader.blocks, loader, this_node())
        case _:
            return _open_mock(work, config, trainer)


def dataloader_workers() -> int:
    return max(1, cores() // ray.train.get_context().get_local_world_size())


def open_tuned(work: ReadPlan, config: LoaderConfig, trainer: Trainer, in_order: bool = False) -> Loader:
    return partial(tuned.blocks, _share(lambda: tuned.dataset(work, config, in_order), config, trainer))


def _share(dataset: Callable[[], ray.data.Dataset], config: LoaderConfig, trainer: Trainer) -> ray.data.DataIterator:
    """Train's own `datasets=` would drop rows to even out the ranks, and cannot start at a resumed step."""
    place_data_tasks(config.selector)
    return trainer.from_rank_zero(lambda: dataset().streaming_split(trainer.world_size, equal=False))[trainer.rank]


def _open_mock(work: ReadPlan, config: LoaderConfig, trainer: Trainer) -> Loader:
    mine = [rows_of(rows) for rows in work.blocks()][trainer.rank :: trainer.world_size]
    size = config.transform.size
    images = torch.randn(max(map(len, mine), default=0), 3, size, size, device=trainer.device)
    return lambda: (Block(rows, images[: len(rows)], received_at=time.time()) for rows in mine)
