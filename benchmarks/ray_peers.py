"""Ray Data's own readers, as values of `ingest.loader`. They are timed in the same stage as `tuned`."""

from typing import Any

import numpy as np
import ray.data
import torch

from benchmarks.bucket_peers import urls
from benchmarks.ingest_peers import transformed
from nighttrain.storage import Location

FILES = 3200
READER_CPUS = 0.25  # as Ray's docs advise for reads that wait


def files(path: str) -> ray.data.Dataset:
    paths = (urls(path) * FILES)[:FILES]
    read = ray.data.read_binary_files(paths, filesystem=Location(uri=path).filesystem, num_cpus=READER_CPUS)
    return read.map_batches(_decode, fn_args=["bytes"], batch_size=128)


def shards(path: str) -> ray.data.Dataset:
    paths, filesystem = urls(path), Location(uri=path).filesystem
    read = ray.data.read_webdataset(paths, filesystem=filesystem, decoder=None, override_num_blocks=len(paths))
    return read.map_batches(_decode, fn_args=["jpg"], batch_size=128)


def _decode(batch: dict[str, Any], column: str) -> dict[str, Any]:
    torch.set_num_threads(1)
    return {"image": np.stack([transformed(data).numpy() for data in batch[column]])}
