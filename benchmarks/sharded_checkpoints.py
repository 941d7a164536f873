"""What a sharded checkpoint costs: a language model with Adam's state, from two ranks to a real S3 server.

    python -m benchmarks.sharded_checkpoints --minio PATH/TO/minio

The contenders take turns. Each takes the state from the model, saves it and calls `ray.train.report`, and training
steps run until it is durable. DCP writes through s3torchconnector.
"""

import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import Future
from functools import partial

import ray.train
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from s3torchconnector.dcp import S3StorageReader, S3StorageWriter
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

from benchmarks import checkpoints
from benchmarks.checkpoints import at_endpoint, memory_over_many, print_table, save
from nighttrain.cluster.jobs.trainers import Trainer, run_trainers
from nighttrain.cluster.spec import StageContext
from nighttrain.progress import Progress
from nighttrain.record import StageResult
from nighttrain.selftest.sharding import RECIPE
from nighttrain.storage import Location
from nighttrain.train.architectures import SIZES, Architecture
from nighttrain.train.checkpoints.saver import Saver
from nighttrain.train.checkpoints.store import folder_name
from nighttrain.train.learner import Learner
from nighttrain.train.proofs import weights_digest
from nighttrain.train.settings import CheckpointSettings
from nighttrain.train.workloads.lm import LanguageModel

SIZE = Architecture(512, 1536, 8, 8, 4)
DCP_ASYNC = ("DCP async_save, thread", "DCP async_save, reused buffers", "DCP async_save, process", "DCP async staging")


def ours(saver: Saver, learner: Learner, step: int):
    """Like the other contenders, returns once training may go on, with what says whether the checkpoint is durable."""
    save(saver, learner, step, recipe=RECIPE)
    return lambda: not saver.is_uploading


def by_dcp(folder: Location, group, options: dict | None, learner: Learner, step: int):
    writer = at_endpoint(S3StorageWriter(folder.s3_region, (folder / f"dcp-{step}").uri), folder)
    if options is None:
        dcp.save(learner.state(), storage_writer=writer, process_group=group)
        ray.train.report({})
        return lambda: True
    saving = dcp.async_save(learner.state(), storage_writer=writer, process_group=group, **options)
    ray.train.report({})
    if not isinstance(saving, Future):
        saving.staging_completion.result()  # until then, no step may change the weights
        saving = saving.upload_completion
    return lambda: saving.done() and saving.result() is not False


def stager(**options: bool) -> DefaultStager:
    plain = dict.fromkeys(
        ["use_pinned_memory", "use_shared_memory", "use_async_staging", "use_non_blocking_copy"], False
    )
    return DefaultStager(StagingOptions(**plain | options))


def measure(folder: Location, repeats: int, trainer: Trainer) -> dict:
    SIZES["benchmark"] = SIZE
    learner = Learner(LanguageModel(RECIPE.model_copy(update={"model": "benchmark"})), trainer.device, 1000)
    tokens = torch.randint(256, (1, 33), device=trainer.device)

    def train() -> float:
        began = time.perf_counter()
        learner.step(tokens[:, :-1], tokens[:, 1:]).item()
        return time.perf_counter() - began

    train()
    memory = memory_over_many(folder, learner, RECIPE)
    savers = {
        mode: Saver(folder, CheckpointSettings(mode=mode), False, is_sharded=True)
        for mode in ("sync", "custom", "async")
    }
    savers["async"].allocate(learner.state())
    contenders = {mode: partial(ours, saver) for mode, saver in savers.items()}
    in_a_process = {"async_checkpointer_type": AsyncCheckpointerType.PROCESS}
    options = [
        {},
        {"async_stager": stager()},
        {"async_stager": stager(use_shared_memory=True), **in_a_process},
        {"async_stager": stager(use_async_staging=True)},
    ]
    for name, its in {"dcp.save": None, **dict(zip(DCP_ASYNC, options, strict=True))}.items():
        contenders[name] = partial(by_dcp, folder, dist.new_group(backend="gloo"), its)

    times, failed, step = defaultdict(list), {}, 0
    for repeat in range(repeats + 1):
        for name, contender in contenders.items():
            try:
                turn = (
                    [] if name in failed else [one_turn(partial(contender, learner), step := step + 2, train, trainer)]
                )
                times[name] += turn * bool(repeat)  # the first turn warms up
            except Exception as error:
                failed[name] = f"{type(error).__name__}: {error}"[:200]
            Progress(text=name).emit()
            if trainer.rank == 0:
                for old in [one for one in folder.children() if one.name.startswith(("dcp-", "step-"))]:
                    old.delete_folder()

    save(savers["custom"], learner, 0, recipe=RECIPE)
    saved, weights = weights_digest(learner.model.state_dict()), learner.model.state_dict()
    train()
    reader = at_endpoint(S3StorageReader(folder.s3_region, (folder / folder_name(0)).uri), folder)
    dcp.load({"model": weights}, storage_reader=reader)
    assert weights_digest(learner.model.state_dict()) == saved, "s3torchconnector read other weights"
    return {"times": {name: its for name, its in times.items() if its}, "failed": failed, "memory": memory}


def one_turn(contender, step: int, train, trainer: Trainer) -> list[float]:
    """Seconds blocked, and until durable with no training; and how much longer a step takes during an upload."""
    quiet = statistics.median(train() for _ in range(3))
    time.sleep(1)  # Train's controller collects one report a second
    dist.barrier()
    began = time.perf_counter()
    is_durable = contender(step)
    blocked = time.perf_counter() - began
    while not is_durable():
        time.sleep(0.01)
    durable = time.perf_counter() - began

    time.sleep(1)
    is_durable, during = contender(step + 1), []
    while not all(trainer.gather(is_durable())):
        during.append(train())
    return [max(trainer.gather(blocked)), max(trainer.gather(durable)), statistics.fmean(during or [quiet]) / quiet]


def stage(context: StageContext, repeats: int) -> StageResult:
    layout, folder = context.layout, context.job_folder / "ray"
    work = partial(measure, folder, repeats)
    details = run_trainers(work, group=layout.train_group, count=2, emulated=layout.emulated, folder=folder)
    return StageResult(name="checkpoints", details=details)


def ratios(details: dict) -> dict[str, tuple[float, float]]:
    blocked, durable, _ = print_table(details, ["blocked s", "durable s", "step × in upload"])
    for name, reason in details["failed"].items():
        print(f"{name} does not run here: {reason}")
    best = min(blocked[name] for name in DCP_ASYNC if name in blocked)
    return {
        "blocked, async / best async_save": (blocked["async"] / best, 0.6),
        "durable, async / dcp.save": (durable["async"] / durable["dcp.save"], 1.2),
    }


if __name__ == "__main__":
    sys.exit(checkpoints.main(__doc__, "benchmarks.sharded_checkpoints:stage", ratios))
