"""Our Ray Data pipeline: a task reads and decodes a whole parcel, and ships it as uint8.

A parcel travels as a block of one row. Ray Data then never splits, merges or copies it, and deals the parcels
to the trainers in strict rotation, which is what lets training resume exactly.
"""

import dataclasses
import itertools
import pickle
import time
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import ray.data

from nighttrain.cluster.nodes import this_node
from nighttrain.ingest.decode import decoder_name
from nighttrain.ingest.loaders.feed import Feed
from nighttrain.ingest.loaders.ray_data import read_work
from nighttrain.ingest.parcel import Parcel, decode_parcel
from nighttrain.ingest.sources import Unreadable
from nighttrain.ingest.work import Work


def dataset(work: Work, feed: Feed, in_order: bool = False) -> ray.data.Dataset:
    if feed.source.embedded:
        encoded = read_work(work, feed, partial(_read, feed), streaming=True)
        parcels = encoded.map_batches(partial(_decode_read, feed), batch_size=None, batch_format="pyarrow")
    else:
        # Training pauses for inline validation, which then needs the CPUs.
        encoded = parcels = read_work(work, feed, partial(_read_and_decode, feed), streaming=not in_order)
    for context in (encoded.context, parcels.context):
        context.target_max_block_size = 1  # every parcel is over this, so each leaves its task at once, alone
        context.execution_options.preserve_order = in_order
    return parcels


def parcels(shard: ray.data.DataIterator) -> Iterator[Parcel]:
    # Ray's prefetching holds each block back until the next is made. Its iterator runs one block ahead without it.
    blocks = shard.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)  # type: ignore[arg-type]
    for block in blocks:
        yield from unpack(block)


def unpack(block: pa.Table) -> Iterator[Parcel]:
    for story, pixels in zip(block["story"], block["pixels"], strict=True):
        parcel, shape = pickle.loads(story.as_py())
        parcel.images = pixels.values.to_numpy().reshape(shape)
        parcel.received_at = time.time()
        yield parcel


def _pack(parcel: Parcel) -> pa.Table:
    # A list, because Arrow copies a binary value to hand it out.
    pixels = pa.LargeListArray.from_arrays([0, parcel.images.size], pa.array(parcel.images.reshape(-1)))
    story = pickle.dumps((dataclasses.replace(parcel, images=None), parcel.images.shape))
    return pa.table({"story": [story], "pixels": pixels})


def _decode(feed: Feed, rows: pa.Table, encoded: Iterable[bytes | Unreadable]) -> Parcel:
    size = feed.transform.size
    images = np.empty((rows.num_rows, size, size, 3), np.uint8)
    parcel = decode_parcel(rows, encoded, images, feed.transform.begin, feed.source, feed.seed)
    parcel.nodes, parcel.decoder = (this_node(),), decoder_name()
    return parcel


def _read_and_decode(feed: Feed, work: Work) -> Iterator[pa.Table]:
    encoded = feed.source.read(work.rows)
    for rows in work.parcels():
        yield _pack(_decode(feed, rows, encoded))


def _read(feed: Feed, work: Work) -> Iterator[pa.Table]:
    """The first half, for Parquet: one reader streams a row group, however large, to many decoders."""
    encoded = feed.source.read(work.rows)
    for rows in work.parcels():
        began = time.perf_counter()
        items = list(itertools.islice(encoded, rows.num_rows))
        read = (rows.take(np.arange(rows.num_rows)), items, this_node(), time.perf_counter() - began)
        yield pa.table({"read": pa.array([pickle.dumps(read)], pa.large_binary())})


def _decode_read(feed: Feed, block: pa.Table) -> Iterator[pa.Table]:
    for read in block["read"]:
        rows, items, node, read_s = pickle.loads(read.as_buffer())
        parcel = _decode(feed, rows, items)
        yield _pack(dataclasses.replace(parcel, read_s=read_s, nodes=(node, *parcel.nodes)))
