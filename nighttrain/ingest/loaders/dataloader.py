"""torch's DataLoader, with worker processes beside each trainer. Ray Data takes no part."""

import dataclasses
import time
from collections.abc import Callable, Iterator

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from nighttrain.ingest.block import Block, decode_block
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.torchvision_recipes import pillow_first
from nighttrain.ingest.work import ReadPlan

STALL_TIMEOUT_S = 600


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
            encoded = config.source.read(work.rows)
            for rows in work.blocks():
                images = torch.empty(rows.num_rows, 3, size, size).share_memory_()
                yield decode_block(rows, encoded, images, begin, config.source, config.seed)


def _unchanged(block: Block) -> Block:
    return block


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
