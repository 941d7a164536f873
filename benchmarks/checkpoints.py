"""What a checkpoint costs: ResNet-50 with Adam's state, to a real S3 server, inside a Ray Train worker.

    python -m benchmarks.checkpoints --minio PATH/TO/minio

The contenders take turns. Each saves the same state, calls `ray.train.report`, and is durable before the next starts.
"""

import argparse
import os
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import psutil
import ray.train
import torch
import torch.distributed.checkpoint as dcp
from s3torchconnector import S3ClientConfig
from s3torchconnector._s3client import S3Client
from s3torchconnector.dcp import S3FileSystem, S3StorageWriter

from benchmarks.bucket import BUCKET, minio
from benchmarks.harness import local_cluster
from nighttrain.cluster.jobs.trainers import Trainer, run_trainers
from nighttrain.cluster.spec import StageContext
from nighttrain.progress import Progress
from nighttrain.record import StageResult
from nighttrain.storage import Location
from nighttrain.train.checkpoints.manifest import Manifest, Recipe
from nighttrain.train.checkpoints.saver import Saver
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.learner import Learner
from nighttrain.train.settings import CheckpointSettings
from nighttrain.train.workloads.image import ImageClassifier

MEMORY_CHECKPOINTS = 50
RECIPE = Recipe(
    model="resnet50",
    weights=None,
    classes=[str(label) for label in range(1000)],
    image_size=64,
    augmentation="none",
    epochs=1,
    trainers=1,
    batch_size=2,
    learning_rate=0.001,
    seed=0,
    data_fingerprint="",
)


def save(saver: Saver, learner: Learner, step: int, when_durable=lambda checkpoint: None, recipe=RECIPE) -> None:
    saver.save(learner.state, Manifest(step=step, epoch=0, metrics={}, recipe=recipe, data={}), when_durable)


def ours(saver: Saver, learner: Learner, step: int) -> tuple[float, float]:
    """Like the other contenders, returns the seconds blocked and the seconds until durable."""
    save(saver, learner, step)
    saver.finish()
    return saver.timings[-1].blocked_s, saver.timings[-1].durable_s


def rays_recipe(folder: Location, learner: Learner, step: int) -> tuple[float, float]:
    began, local = time.perf_counter(), tempfile.mkdtemp()
    torch.save(learner.state(), Path(local, "state.pt"))
    checkpoint, mode = ray.train.Checkpoint.from_directory(local), ray.train.CheckpointUploadMode.ASYNC
    ray.train.report({}, checkpoint, checkpoint_dir_name=f"ray-{step}", checkpoint_upload_mode=mode)
    blocked = time.perf_counter() - began
    while not (folder / f"ray-{step}/state.pt").exists():
        time.sleep(0.02)
    return blocked, time.perf_counter() - began


def at_endpoint(storage, folder: Location):
    """s3torchconnector's writer and reader take no endpoint."""
    region = folder.s3_region
    client = S3Client(region, endpoint=folder.s3_endpoint, s3client_config=S3ClientConfig(force_path_style=True))
    storage.fs = S3FileSystem(region, s3_client=client)
    return storage


def dcp_async_save(folder: Location, learner: Learner, step: int) -> tuple[float, float]:
    writer = at_endpoint(S3StorageWriter(folder.s3_region, (folder / f"dcp-{step}").uri), folder)
    began = time.perf_counter()
    saving = dcp.async_save(learner.state(), storage_writer=writer)
    ray.train.report({})
    blocked = time.perf_counter() - began
    saving.result()
    return blocked, time.perf_counter() - began


def memory_over_many(folder: Location, learner: Learner, recipe=RECIPE) -> dict[str, float]:
    """Saves as fast as the bucket allows, so that the most checkpoints are always in flight."""
    process, peaks, done = psutil.Process(), [0], threading.Event()
    new_saver = partial(Saver, folder, validate=False, is_sharded=recipe.strategy == "fsdp2")
    before, saver = process.memory_info().rss, new_saver(CheckpointSettings())

    def watch() -> None:
        while not done.wait(0.02):
            peaks[-1] = max(peaks[-1], process.memory_info().rss - before)

    def make_room(checkpoint: StoredCheckpoint) -> None:
        sizes.append(sum(file.bytes for file in checkpoint.manifest.files.values()))
        checkpoint.retire("pruned")

    sizes: list[int] = []
    threading.Thread(target=watch, daemon=True).start()
    for step in range(901, 904):  # with no copy at all, which shows what the S3 client itself takes
        save(new_saver(CheckpointSettings(mode="custom")), learner, step, make_room, recipe)
    client, peaks[0] = peaks[0], 0
    saver.allocate(learner.state())
    for step in range(1, MEMORY_CHECKPOINTS + 1):
        save(saver, learner, 1000 + step, make_room, recipe)
        Progress(text=f"checkpoint {step}").emit()
        if step % 10 == 0:
            peaks.append(0)
    saver.finish()
    done.set()
    by_ten = {f"peak extra MB, checkpoints {10 * n + 1}–{10 * n + 10}": peak / 1e6 for n, peak in enumerate(peaks[:-1])}
    return {
        "checkpoint MB": max(sizes, default=0) / 1e6,
        "in flight": CheckpointSettings().in_flight,
        "peak extra MB without a copy": client / 1e6,
        **by_ten,
    }


def measure(folder: Location, repeats: int, trainer: Trainer) -> dict:
    learner = Learner(ImageClassifier(RECIPE), trainer.device, total_steps=100)
    train = partial(
        learner.step, torch.randn(2, 3, 64, 64, device=trainer.device), torch.tensor([0, 1], device=trainer.device)
    )
    train()
    memory = memory_over_many(folder, learner)  # first, while no other contender has left memory to reuse

    savers = {
        mode: Saver(folder, CheckpointSettings(mode=mode), validate=False) for mode in ("sync", "custom", "async")
    }
    savers["async"].allocate(learner.state())
    contenders = {mode: partial(ours, saver) for mode, saver in savers.items()}
    contenders |= {
        "Ray's async recipe": partial(rays_recipe, folder),
        "DCP async_save": partial(dcp_async_save, folder),
    }
    times, step = defaultdict(list), 0
    for repeat in range(repeats + 1):
        for name, contender in contenders.items():
            train()
            time.sleep(1)  # Train's controller collects one report a second
            seconds = contender(learner, step := step + 1)
            times[name] += [seconds] * bool(repeat)  # the first turn warms up
            Progress(text=name).emit()
    return {"times": times, "memory": memory}


def stage(context: StageContext, repeats: int) -> StageResult:
    layout, folder = context.layout, context.job_folder / "ray"
    work = partial(measure, folder, repeats)
    details = run_trainers(work, group=layout.train_group, count=1, emulated=layout.emulated, folder=folder)
    return StageResult(name="checkpoints", details=details)


def print_table(details: dict, headings: list[str]) -> list[dict[str, float]]:
    """Returns each column's medians, by contender."""
    medians: list[dict[str, float]] = [{} for _ in headings]
    print(f"{'':<32}" + "".join(f"{heading:>24}" for heading in headings))
    for name, times in details["times"].items():
        columns = list(zip(*times, strict=True))
        for its, column in zip(medians, columns, strict=True):
            its[name] = statistics.median(column)
        cells = (f"{statistics.median(one):.3f} ({min(one):.3f}–{max(one):.3f})" for one in columns)
        print(f"{name:<32}" + "".join(f"{cell:>24}" for cell in cells))
    for name, value in details["memory"].items():
        print(f"{name}: {value:.0f}")
    return medians


def ratios(details: dict) -> dict[str, tuple[float, float]]:
    """Each with its target."""
    blocked, durable = print_table(details, ["blocked s", "durable s"])
    return {
        "blocked, async / sync": (blocked["async"] / blocked["sync"], 1 / 15),
        "blocked, async / DCP": (blocked["async"] / blocked["DCP async_save"], 0.6),
        "durable, async / sync": (durable["async"] / durable["sync"], 1.2),
        "durable, async / Ray's recipe": (durable["async"] / durable["Ray's async recipe"], 1),
    }


def main(description: str, function: str, ratios) -> int:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minio", default="minio", help="MinIO's server program")
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # the nodes import this module
    with minio(arguments.minio) as endpoint:
        settings = {"storage.uri": f"s3://{BUCKET}", "storage.endpoint": endpoint, "cluster.file": "gpu-only"}
        with local_cluster("p2p/signal", settings) as cluster:
            result = cluster.new_run().stage("checkpoints", function, repeats=arguments.repeats)
    if result.failure:
        sys.exit(f"{result.failure.message}\n{result.failure.traceback}")
    found = ratios(result.details)
    for name, (ratio, target) in found.items():
        print(f"{name}: {ratio:.3f}, target at most {target:.3f}")
    return 0 if all(ratio <= target for ratio, target in found.values()) else 1


if __name__ == "__main__":
    sys.exit(main(__doc__, "benchmarks.checkpoints:stage", ratios))
