"""Our Ray Data pipeline: a task reads and decodes a whole block, and ships it as uint8.

Ray Data sees each block as a table of one row. It then never splits, merges or copies it, and deals the blocks
to the trainers in strict rotation, which is what lets training resume exactly.
"""

import dataclasses
import itertools
import pickle
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import ray.data
from numpy.typing import NDArray

from nighttrain.cluster.jobs.nodes import this_node
from nighttrain.ingest.block import Block, decode_block
from nighttrain.ingest.decode import decoder_name
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.ray_data import read_work
from nighttrain.ingest.sources import Unreadable
from nighttrain.ingest.sources.traffic import Meter
from nighttrain.ingest.work import ReadPlan

_spare: deque[memoryview] = deque(maxlen=2)


def dataset(work: ReadPlan, config: LoaderConfig, in_order: bool = False) -> ray.data.Dataset:
    if config.source.is_sequential:
        encoded = read_work(work, config, partial(_read, config), streaming=True)
        blocks = encoded.map_batches(partial(_decode_read, config), batch_size=None, batch_format="pyarrow")
    else:
        # Training pauses for inline validation, which then needs the CPUs.
        encoded = blocks = read_work(work, config, partial(_read_and_decode, config), streaming=not in_order)
    for context in (encoded.context, blocks.context):
        context.target_max_block_size = 1  # every block is over this, so each leaves its task at once, alone
        context.execution_options.preserve_order = in_order
    return blocks


def blocks(shard: ray.data.DataIterator) -> Iterator[Block]:
    # Ray's prefetching holds each block back until the next is made. Its iterator runs one block ahead without it.
    tables = shard.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)  # type: ignore[arg-type]
    for table in tables:
        yield from unpack(table)


def unpack(table: pa.Table) -> Iterator[Block]:
    for metadata, pixels in zip(table["metadata"], table["pixels"], strict=True):
        block, shape = pickle.loads(metadata.as_py())
        block.images = pixels.values.to_numpy().reshape(shape)
        block.received_at = time.time()
        yield block


def _pack(block: Block) -> pa.Table:
    # A list, because Arrow copies a binary value to hand it out.
    pixels = pa.LargeListArray.from_arrays([0, block.images.size], pa.array(block.images.reshape(-1)))
    metadata = pickle.dumps((dataclasses.replace(block, images=None), block.images.shape))
    return pa.table({"metadata": [metadata], "pixels": pixels})


def _pixels(rows: int, size: int) -> NDArray[np.uint8]:
    """The memory of an earlier block, once nothing refers to that. The kernel would have to zero fresh memory."""
    count = rows * size * size * 3
    memory = _spare.pop() if _spare and len(_spare[-1]) >= count else np.empty(count, np.uint8).data
    pixels = np.frombuffer(memory, np.uint8, count)
    weakref.finalize(pixels, _spare.append, memory)
    return pixels.reshape(rows, size, size, 3)


def _decode(config: LoaderConfig, rows: pa.Table, encoded: Iterable[bytes | Unreadable]) -> Block:
    images = _pixels(rows.num_rows, config.transform.size)
    block = decode_block(rows, encoded, images, config.transform.begin, config.source, config.seed)
    block.nodes, block.decoder = (this_node(),), decoder_name()
    return block


def _read_and_decode(config: LoaderConfig, work: ReadPlan) -> Iterator[pa.Table]:
    encoded = config.source.read(work.rows, meter := Meter())
    for rows in work.blocks():
        yield _pack(dataclasses.replace(_decode(config, rows, encoded), traffic=meter.take()))


def _read(config: LoaderConfig, work: ReadPlan) -> Iterator[pa.Table]:
    """The first half, for Parquet and compressed shards: one reader streams a file of any size to many decoders."""
    encoded = config.source.read(work.rows, meter := Meter())
    for rows in work.blocks():
        began = time.perf_counter()
        items = list(itertools.islice(encoded, rows.num_rows))
        read = (rows.take(np.arange(rows.num_rows)), items, this_node(), time.perf_counter() - began, meter.take())
        yield pa.table({"read": pa.array([pickle.dumps(read)], pa.large_binary())})


def _decode_read(config: LoaderConfig, table: pa.Table) -> Iterator[pa.Table]:
    for read in table["read"]:
        rows, items, node, read_s, traffic = pickle.loads(read.as_buffer())
        block = _decode(config, rows, items)
        yield _pack(dataclasses.replace(block, read_s=read_s, traffic=traffic, nodes=(node, *block.nodes)))
