"""Small inputs that tests make for themselves."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import webdataset
from PIL import Image

from nighttrain.cluster.files import read_cluster_file
from nighttrain.cluster.layout import choose_placement
from nighttrain.cluster.providers.local.rehearsal import rehearse
from nighttrain.configs.preset import cluster_path
from nighttrain.storage import Location
from nighttrain.train.checkpoints.manifest import Manifest, Recipe

CLASSES = ["blue", "green", "red"]


def picture(label, seed, side=32):
    """Noise, tinted by its class: learnable, but not at once."""
    pixels = np.random.default_rng([label, seed]).integers(0, 200, (side, side, 3))
    pixels[..., 2 - label] += seed % 7 * 4
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, "JPEG")
    return buffer.getvalue()


def write_folders(root, side=32, **rows):
    """`root` is a Location; `rows` gives each split's size."""
    for split, count in rows.items():
        for row in range(count):
            (root / f"{split}/{CLASSES[row % 3]}/{row:04}.jpg").write_bytes(
                picture(row % 3, row + len(split) * 1000, side)
            )
    return root


def write_parquet(file, rows, side=32, **options):
    table = pa.table(
        {
            "image": [picture(row % 3, row, side) for row in range(rows)],
            "label": [CLASSES[row % 3] for row in range(rows)],
        }
    )
    pq.write_table(table, file, **options)


def write_shard(file, samples, **options):
    """By the webdataset library. `file` is a path or a Location."""
    buffer = io.BytesIO()
    with webdataset.TarWriter(buffer, **{"compress": file.name.endswith("gz")} | options) as writer:
        for sample in samples:
            writer.write(sample)
    (file if isinstance(file, Location) else Location(uri=str(file))).write_bytes(buffer.getvalue())


def write_shards(root, rows, side=64):
    """`rows` gives each shard's size, by its name."""
    for number, (name, count) in enumerate(rows.items()):
        pictures = [picture(row % 3, 1000 * number + row, side) for row in range(count)]
        write_shard(
            root / name, [{"__key__": f"{row}", "jpg": jpg, "cls": row % 3} for row, jpg in enumerate(pictures)]
        )
    return root


def index_of(rows, group_rows=None):
    """An index of image files, or with `group_rows` of one Parquet file."""
    groups, offsets = np.divmod(np.arange(rows), group_rows) if group_rows else (np.full(rows, -1),) * 2
    paths = ["data.parquet" if group_rows else f"{row}.jpg" for row in range(rows)]
    return pa.table({"path": paths, "label": np.arange(rows) % 3, "row_group": groups, "offset": offsets})


def layout_of(file, placement=None, trainers=None, validators=None, cores=2, gpus=0):
    shape = read_cluster_file(cluster_path(str(file)))
    return rehearse(shape, choose_placement(shape, placement, file), trainers, validators, cores=cores, gpus=gpus)


RECIPE = Recipe(
    model="small",
    weights=None,
    classes=CLASSES,
    image_size=32,
    augmentation="light",
    epochs=3,
    trainers=2,
    batch_size=8,
    learning_rate=0.01,
    seed=0,
    data_fingerprint="0",
)


def manifest_at(step, recipe=RECIPE):
    return Manifest(step=step, epoch=step / 10, metrics={"train_loss": 1 / step}, recipe=recipe, data={})
