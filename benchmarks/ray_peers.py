"""Ray Data's own readers, as values of `ingest.loader`. They are timed in the same stage as `tuned`."""

from typing import Any

import numpy as np
import ray.data

from benchmarks.bucket_peers import urls
from benchmarks.ingest_peers import CROP_AND_FLIP, transformed
from nighttrain.ingest.decode.tensors import shared_tensor
from nighttrain.storage import Location

FILES = 3200


def files(path: str) -> ray.data.Dataset:
    """`read_images` reads in eight threads for each task. `read_binary_files` has one, and is five times slower."""
    paths, filesystem = (urls(path) * FILES)[:FILES], Location(uri=path).filesystem
    return ray.data.read_images(paths, filesystem=filesystem, mode="RGB", override_num_blocks=12).map(_crop)


def shards(path: str) -> ray.data.Dataset:
    paths, filesystem = urls(path), Location(uri=path).filesystem
    read = ray.data.read_webdataset(paths, filesystem=filesystem, decoder=None, override_num_blocks=len(paths))
    return read.map_batches(_decode, batch_size=128)


def _crop(row: dict[str, Any]) -> dict[str, Any]:
    return {"image": CROP_AND_FLIP(shared_tensor(row["image"]).permute(2, 0, 1)).permute(1, 2, 0).numpy()}


def _decode(batch: dict[str, Any]) -> dict[str, Any]:
    return {"image": np.stack([transformed(data).numpy() for data in batch["jpg"]])}
