"""torch's DataLoader, with worker processes beside each trainer. Ray Data takes no part."""

import dataclasses
import shutil
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from nighttrain.cluster.machine import SHM
from nighttrain.errors import InputError
from nighttrain.ingest.block import Block, decode_block
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.torchvision_recipes import pillow_first
from nighttrain.ingest.sources.traffic import Meter
from nighttrain.ingest.work import ReadPlan

STALL_TIMEOUT_S = 600
PREFETCH = 2  # torch's default: the batches that each worker loads ahead


class _Images(IterableDataset[Block]):
    def __init__(self, reads: list[ReadPlan], config: LoaderConfig) -> None:
        self._reads, self._config = reads, config

    def __iter__(self) -> Iterator[Block]:
        worker, config = get_worker_info(), self._config
        assert worker is not None
        recipe, size = pillow_first(config.transform), config.transform.size

        def begin(out: torch.Tensor, data: bytes, seed: int) -> Callable[[], object]:
            return lambda: out.copy_(recipe(data))

        for work in self._reads[worker.id :: worker.num_workers]:
            encoded = config.source.read(work.rows, meter := Meter())
            for rows in work.blocks():
                images = torch.empty(rows.num_rows, 3, size, size).share_memory_()
                block = decode_block(rows, encoded, images, begin, config.source, config.seed)
                yield dataclasses.replace(block, traffic=meter.take())


def _unchanged(block: Block) -> Block:
    return block


def require_shared_memory(work: ReadPlan, config: LoaderConfig, workers: int) -> None:
    """For all of a node's workers. One that finds /dev/shm full dies of a bus error."""
    rows = sorted(np.diff(work.cuts).tolist())[-PREFETCH * workers :]
    needed = sum(rows) * 3 * config.transform.size**2 * torch.float32.itemsize
    if SHM.is_dir() and 0 < (size := shutil.disk_usage(SHM).total) < needed:
        raise InputError(
            f"ingest.loader is torch, whose workers keep {needed >> 20:,} MiB in {SHM}, which has {size >> 20:,} MiB. "
            "Make it larger, or lower ingest.batch_size."
        )


def data_loader(reads: list[ReadPlan], config: LoaderConfig, workers: int) -> DataLoader[Block]:
    torch.multiprocessing.set_forkserver_preload([__name__])
    return DataLoader(
        _Images(reads, config),
        batch_size=None,
        collate_fn=_unchanged,  # type: ignore[arg-type]
        num_workers=workers,
        persistent_workers=True,
        multiprocessing_context="forkserver",  # forking a Ray worker, with its threads, can deadlock
        timeout=STALL_TIMEOUT_S,
    )


def blocks(loader: DataLoader[Block], node: str) -> Iterator[Block]:
    for block in loader:
        yield dataclasses.replace(block, nodes=(node,), received_at=time.time())
