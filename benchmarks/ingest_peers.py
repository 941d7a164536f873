"""The contenders that `tuned` is measured against, each with the same files, transform and batch size.

    python benchmarks/ingest_peers.py NAME FOLDER --rows 4000

prints one line of JSON with the steady-state rows/s. Every peer reads JPEG files afresh and ends with a normalised
float tensor. The peers that make uint8 batches are lent our Normalizer, which is quicker than torchvision's.
`spdl` and `dali` need the `peers` extra.
"""

import argparse
import json
import multiprocessing
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import count, cycle, islice
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from nighttrain.ingest.decode import Transform, decoder_name
from nighttrain.ingest.decode.crops import AREA_SHARE, ASPECT_RATIO, ATTEMPTS
from nighttrain.ingest.decode.tensors import MEAN, STD, Normalizer, shared_tensor

SIZE = 224
BATCH = 32
PREFETCH_BATCHES = 4
WARM_UP_BATCHES = 12

Contender = Callable[[list[Path], int, int], float]
"""From the files, the batches to time and the cores to use, to rows/s."""

CROP_AND_FLIP = v2.Compose([v2.RandomResizedCrop(SIZE, AREA_SHARE, ASPECT_RATIO), v2.RandomHorizontalFlip()])


def dataloader_pillow(files: list[Path], batches: int, cores: int) -> float:
    return steady_rate(_dataloader(files, _load_with_pillow, cores), batches)


def dataloader_v2(files: list[Path], batches: int, cores: int) -> float:
    return steady_rate(_dataloader(files, _load_with_torchvision, cores), batches)


def spdl(files: list[Path], batches: int, cores: int) -> float:
    """A batch per task with torchvision's decoder, which beats both an image per task and spdl.io's FFmpeg."""
    from spdl.pipeline import PipelineBuilder

    pipeline = (
        PipelineBuilder()
        .add_source(cycle(files))
        .aggregate(BATCH)
        .pipe(lambda batch: torch.stack([_load_with_torchvision(file) for file in batch]), concurrency=cores)
        .add_sink(PREFETCH_BATCHES)
        .build(num_threads=cores)
    )
    with pipeline.auto_stop():
        return steady_rate(normalised(pipeline.get_iterator(timeout=60)), batches)


def dali(files: list[Path], batches: int, cores: int) -> float:
    """The pipeline of DALI's ResNet-50 example: a decoder fused with the crop, and a flip fused with normalising."""
    from nvidia.dali import Pipeline, fn, types

    with Pipeline(BATCH, num_threads=cores, device_id=None, prefetch_queue_depth=PREFETCH_BATCHES) as pipeline:
        jpegs, _ = fn.readers.file(files=[str(file) for file in files])
        images = fn.decoders.image_random_crop(
            jpegs, device="cpu", random_area=AREA_SHARE, random_aspect_ratio=ASPECT_RATIO, num_attempts=ATTEMPTS
        )
        images = fn.resize(images, size=(SIZE, SIZE), interp_type=types.INTERP_LINEAR, antialias=True)
        mean, std = ([255 * value for value in values] for values in (MEAN, STD))
        pipeline.set_outputs(fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=mean, std=std))
    return steady_rate((torch.from_dlpack(pipeline.run()[0].as_tensor()) for _ in count()), batches)


def limit(files: list[Path], batches: int, cores: int) -> float:
    """Our transform alone, from memory, in a process per core: no reading, no transfer and no normalising."""
    decoder_name()
    images = [file.read_bytes() for file in files[: (batches + WARM_UP_BATCHES) * BATCH]]
    context = multiprocessing.get_context("fork")
    together, next_batch = context.Barrier(cores + 1, timeout=600), context.Value("q", 0)
    workers = [
        context.Process(target=_transform_batches, args=(images, batches, next_batch, together), daemon=True)
        for _ in range(cores)
    ]
    for worker in workers:
        worker.start()
    together.wait()
    start = time.perf_counter()
    together.wait()
    return batches * BATCH / (time.perf_counter() - start)


CONTENDERS: dict[str, Contender] = {
    contender.__name__.replace("_", "-"): contender
    for contender in (dataloader_pillow, dataloader_v2, spdl, dali, limit)
}


def _load_with_pillow(file: Path) -> torch.Tensor:
    with Image.open(file) as image:
        return torch.from_numpy(np.array(CROP_AND_FLIP(image if image.mode == "RGB" else image.convert("RGB"))))


def _load_with_torchvision(file: Path) -> torch.Tensor:
    return transformed(file.read_bytes())


def transformed(jpeg: bytes) -> torch.Tensor:
    """Stays uint8 and channels-last throughout, as torchvision's performance notes advise."""
    encoded = shared_tensor(np.frombuffer(jpeg, np.uint8))
    image: torch.Tensor = CROP_AND_FLIP(decode_image(encoded, ImageReadMode.RGB))
    return image.permute(1, 2, 0)


class _Images(Dataset[torch.Tensor]):
    def __init__(self, files: list[Path], load: Callable[[Path], torch.Tensor]) -> None:
        self.files, self.load = files, load

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.load(self.files[index % len(self.files)])


def _dataloader(files: list[Path], load: Callable[[Path], torch.Tensor], cores: int) -> Iterator[torch.Tensor]:
    """One endless epoch, so that a small folder is not charged for restarting the workers."""
    loader = DataLoader(
        _Images(files, load), BATCH, sampler=count(), num_workers=cores, prefetch_factor=PREFETCH_BATCHES
    )
    return normalised(loader)


def _transform_batches(images: list[bytes], batches: int, next_batch: Any, together: Barrier) -> None:
    transform, out = Transform(SIZE), np.empty((BATCH, SIZE, SIZE, 3), np.uint8)

    def fill(batch: int) -> None:
        rows = enumerate(out, start=batch * BATCH)
        for finish in [transform.begin(pixels, images[row % len(images)], seed=row) for row, pixels in rows]:
            finish()

    try:
        for batch in range(WARM_UP_BATCHES):
            fill(batch)
        together.wait()
        while True:
            with next_batch.get_lock():
                batch = next_batch.value
                next_batch.value += 1
            if batch >= batches:
                break
            fill(batch)
    except BaseException:
        together.abort()
        raise
    together.wait()


def normalised(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    normalize = Normalizer()
    return (normalize(batch.numpy()) for batch in batches)


def steady_rate(tensors: Iterator[torch.Tensor], batches: int, warm_up: int = WARM_UP_BATCHES) -> float:
    for tensor in islice(tensors, warm_up):
        if tensor.shape != (BATCH, 3, SIZE, SIZE) or tensor.dtype != torch.float32 or tensor.abs().max() > 3:
            raise ValueError(f"not a normalised batch: {tuple(tensor.shape)} {tensor.dtype}")
    start = time.perf_counter()
    rows = sum(len(tensor) for tensor in islice(tensors, batches))
    return rows / (time.perf_counter() - start)


def main() -> None:
    usable_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=CONTENDERS)
    parser.add_argument("folder", type=Path, help="searched for JPEG files at any depth")
    parser.add_argument("--rows", type=int, default=4000, help="rows to time, cycling a smaller folder")
    parser.add_argument("--cores", type=int, default=usable_cores, help="workers or threads")
    arguments = parser.parse_args()
    files = sorted(path for path in arguments.folder.rglob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not files:
        parser.error(f"no JPEG files under {arguments.folder}")
    random.Random(0).shuffle(files)
    torch.set_num_threads(1)  # the cores are already shared out between images
    batches = max(1, arguments.rows // BATCH)
    rate = CONTENDERS[arguments.name](files, batches, arguments.cores)
    result = {"name": arguments.name, "rows_per_s": round(rate, 1), "rows": batches * BATCH, "cores": arguments.cores}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
