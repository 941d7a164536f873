"""A user's Ray Data pipelines. Tests copy this into a project folder as `loaders.py`."""

from pathlib import Path

import numpy as np
import ray.data


def photos(path, image_size):
    read = ray.data.read_images(f"{path}/train", size=(image_size, image_size), mode="RGB", include_paths=True)
    return read.map(lambda row: row | {"label": ["blue", "green", "red"].index(Path(row["path"]).parent.name)})


def tokens():
    return ray.data.range(1000).map_batches(lambda batch: batch | {"tokens": np.ones((len(batch["id"]), 8), int)})


def twice():
    return ray.data.range(50).flat_map(lambda row: [row, row])


def broken():
    return ray.data.range(50).map(lambda row: {"id": row["di"]})


def cached():
    return ray.data.range(50).materialize()


def listed():
    return [1, 2, 3]
