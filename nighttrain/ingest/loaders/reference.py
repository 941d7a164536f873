"""The baseline: the recipe of Ray's own ingest benchmark. A `map` per row, Pillow, and float32 on the wire."""

import itertools
import pickle
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from nighttrain.cluster.jobs.nodes import this_node
from nighttrain.ingest.block import ROW, Block, Skipped
from nighttrain.ingest.decode import UnreadableImage
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.ray_data import read_work
from nighttrain.ingest.loaders.torchvision_recipes import float_first
from nighttrain.ingest.sources import Unreadable
from nighttrain.ingest.sources.traffic import Meter, Traffic
from nighttrain.ingest.work import ReadPlan


def dataset(work: ReadPlan, config: LoaderConfig) -> ray.data.Dataset:
    encoded = read_work(work, config, partial(_read, config), streaming=False)
    if config.source.is_sequential:
        encoded.context.target_max_block_size = 32 << 20  # a read block grows fivefold when it is decoded
    return encoded.map(partial(_decode_row, config, float_first(config.transform)))


def blocks(shard: ray.data.DataIterator) -> Iterator[Block]:
    # The iterator runs one block ahead: four batches of 32, as upstream prefetches.
    for batch in shard.iter_batches(batch_size=None, prefetch_batches=0):  # type: ignore[arg-type]
        rows = np.rec.fromarrays([batch[name] for name in ROW.names or ()], dtype=ROW).view(np.ndarray)
        unreadable = batch["reason"] != ""
        keep = ~unreadable if unreadable.any() else slice(None)
        yield Block(
            rows[keep],
            batch["image"][keep],
            [Skipped(*rows[at].tolist()[:3], batch["name"][at], batch["reason"][at]) for at in unreadable.nonzero()[0]],  # type: ignore[call-arg]
            nodes=(*set(batch["read_on"]), *set(batch["decoded_on"])),
            read_s=float(batch["read_s"].sum()),
            decode_s=float(batch["decode_s"].sum()),
            traffic=Traffic.total(pickle.loads(part) for part in batch["traffic"] if part),
            received_at=time.time(),
        )


def _read(config: LoaderConfig, work: ReadPlan) -> Iterator[pa.Table]:
    encoded = config.source.read(work.rows, meter := Meter())
    for rows in work.blocks():
        began = time.perf_counter()
        items = list(itertools.islice(encoded, rows.num_rows))
        added = {
            "read_s": [(time.perf_counter() - began) / len(items)] * len(items),
            "traffic": [pickle.dumps(meter.take())] + [b""] * (len(items) - 1),
            "read_on": [this_node()] * len(items),
            "image": [b"" if isinstance(item, Unreadable) else item for item in items],
            "reason": [item.reason if isinstance(item, Unreadable) else "" for item in items],
        }
        yield pa.table({**dict(zip(rows.column_names, rows.columns, strict=True)), **added})


def _decode_row(config: LoaderConfig, recipe: Callable[[bytes], Any], row: dict[str, Any]) -> dict[str, Any]:
    began, reason = time.perf_counter(), row["reason"]
    try:
        if reason:
            raise UnreadableImage(reason)
        image = np.array(recipe(row["image"]))
    except UnreadableImage as error:
        image, reason = np.zeros((3, config.transform.size, config.transform.size), np.float32), str(error)
    return {
        **{name: row[name] for name in (*(ROW.names or ()), "read_s", "read_on", "traffic")},
        "image": image,
        "reason": reason,
        "name": config.source.name(row) if reason else "",
        "decoded_on": this_node(),
        "decode_s": time.perf_counter() - began,
    }
