"""Each workload's defaults. On real GPUs, a rehearsal's few steps of a tiny model would measure nothing."""

import contextlib
import math

from nighttrain.cluster.machine import ask_driver
from nighttrain.cluster.model import Layout
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.ingest.work import Schedule
from nighttrain.train.architectures import LM_DEFAULTS, LM_GPU_MODEL
from nighttrain.train.settings import CHECKPOINTS, CheckpointSettings, TrainSettings

GPU_MODEL = "resnet50"
BATCH_SIZES = (128, 64, 32, 16)
MIB_PER_ROW = 110
"""ResNet-50 at 224 pixels in fp32 keeps 82 MiB of activations for each row. The rest is for everything else."""
STEADY_STEPS = 300


def for_gpus(train: TrainSettings, cluster: ClusterPlan) -> TrainSettings:
    if not cluster.layout.trains_on_gpus or train.workload != "image":
        return train
    if not train.weights:  # weights that name no model are those of the small one
        train = train.with_defaults(model=GPU_MODEL)
    if train.model != GPU_MODEL or (train.image_size or 224) > 224:  # we do not know how many rows would fit
        return train
    return train.with_defaults(batch_size=_fitting_batch_size(cluster))


def for_lm(train: TrainSettings, data: DataSettings, layout: Layout) -> tuple[TrainSettings, DataSettings]:
    if layout.trains_on_gpus and not train.weights:
        train = train.with_defaults(model=LM_GPU_MODEL)
    rows, rate = LM_DEFAULTS[train.model]
    train = train.with_defaults(strategy="fsdp2", epochs=1, clip_grad_norm=1.0, batch_size=rows)
    if layout.trains_on_gpus and not data.text_path:
        step_tokens = layout.trainers * train.batch_size * train.accumulation_steps * train.tokens_per_row
        data = data.with_defaults(generated_text_bytes=STEADY_STEPS * step_tokens)
    return (train if train.optimizer else train.with_defaults(learning_rate=rate)), data


def with_full_batches(data: DataSettings, train: TrainSettings, layout: Layout) -> DataSettings:
    if data.path or not layout.trains_on_gpus:
        return data
    return data.with_defaults(generated_rows=max(data.generated_rows, layout.trainers * train.rows_per_step))


def long_enough(
    train: TrainSettings, checkpoint: CheckpointSettings, catalog: Catalog, layout: Layout
) -> tuple[TrainSettings, CheckpointSettings]:
    """Not for a fine-tuning, which is run for its model: more epochs would overfit it."""
    steps = Schedule(catalog.splits["train"], layout.trainers, train.rows_per_step, train.seed).steps_per_epoch
    longer = train.with_defaults(epochs=math.ceil(STEADY_STEPS / steps))
    if not layout.trains_on_gpus or train.weights or longer.epochs <= train.epochs:
        return train, checkpoint
    return longer, checkpoint.with_defaults(every_steps=math.ceil(longer.epochs * steps / CHECKPOINTS))


def _fitting_batch_size(cluster: ClusterPlan) -> int:
    memory_mib = 15_000  # a T4's, the least that clouds offer
    if cluster.is_on_this_machine:
        with contextlib.suppress(OSError, ValueError):  # a GPU that shares the host's memory reports none
            memory_mib = min(int(answer.removesuffix("MiB")) for answer in ask_driver("memory.total"))
    return next((size for size in BATCH_SIZES if size * MIB_PER_ROW <= memory_mib), BATCH_SIZES[-1])
