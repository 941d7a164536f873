"""Settings of a training that cannot work together, or on these devices."""

import psutil

from nighttrain.cluster.gpu_types import gpu_type
from nighttrain.cluster.model import NodeGroup
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.common.settings import is_users
from nighttrain.errors import InputError
from nighttrain.train.architectures import SIZES
from nighttrain.train.settings import WEIGHTS_SHARE, CheckpointSettings, TrainSettings

TRAINING_BYTES, STORED_BYTES = 16, 12
"""For each parameter: its value, AdamW's two moments and, while training, its gradient, all in fp32."""


def refuse_combinations(train: TrainSettings, checkpoint: CheckpointSettings) -> None:
    unused = {"image": ["sequence_length"], "lm": ["image_size", "augmentation", "transform"]}
    own = [*unused["image"], *unused["lm"], "model", "loss"]
    reasons = dict.fromkeys(unused.get(train.workload, own), f"train.workload is {train.workload}")
    reasons |= {"learning_rate": f"{train.optimizer} makes the optimizer"} if train.optimizer else {}
    reasons |= {"augmentation": f"{train.transform} takes its place"} if train.transform else {}
    for name, reason in reasons.items():
        if getattr(train, name) != TrainSettings.model_fields[name].default:
            raise InputError(
                f"train.{name} would have no effect, since {reason}. "
                "Remove it, or move it to the section of the deployments that use it."
            )
    if train.workload == "lm" and train.model not in SIZES:
        raise InputError(
            f"train.model is {train.model}, but the sizes of lm are {', '.join(SIZES)}. "
            "If it is meant for images, move it to the section of the deployments that train on them. "
            "A language model of your own runs as a workload, or as a job."
        )
    if train.strategy == "fsdp2" and checkpoint.fn:
        raise InputError(
            "checkpoint.fn writes one file from one rank, but with train.strategy=fsdp2 no rank has the whole state. "
            "Remove checkpoint.fn, or set train.strategy to ddp."
        )


def refuse_too_large(
    parameters: int, train: TrainSettings, checkpoint: CheckpointSettings, validation_fn: str, cluster: ClusterPlan
) -> None:
    """By weights and optimizer state alone, so that only what is sure to fail is refused."""
    layout, is_sharded = cluster.layout, train.strategy == "fsdp2"

    def require(size: float, group: NodeGroup | None, work: str, advice: str) -> None:
        known = gpu_type(group.accelerator or "") if group and layout.trains_on_gpus else None
        if group and known and size > WEIGHTS_SHARE * known.memory_gib * 2**30:
            raise InputError(
                f"To {work} the {train.model} model takes {size / 2**30:,.0f} GiB on each {group.accelerator}, which "
                f"has {known.memory_gib:g} GiB, and activations come on top. {advice}"
            )

    each = parameters * TRAINING_BYTES / (layout.trainers if is_sharded else 1)
    advice = "Use more trainers, or a smaller model." if is_sharded else "Set train.strategy to fsdp2."
    require(each, layout.train_group, "train", advice)
    if validation_fn == "inline" and is_sharded:
        require(each + 4 * parameters, layout.train_group, "validate inline", "Choose another validation.fn.")
    elif validation_fn != "inline" and not is_users(validation_fn):
        require(2 * parameters, layout.validation_group, "validate", "Choose other validation nodes.")
    if cluster.is_on_this_machine:
        snapshots = parameters * STORED_BYTES * (checkpoint.in_flight if checkpoint.mode == "async" else 0)
        size, memory = (
            snapshots + (0 if layout.trains_on_gpus else each * layout.trainers),
            psutil.virtual_memory().total,
        )
        if size > WEIGHTS_SHARE * memory:
            raise InputError(
                f"The {train.model} model and its checkpoints in flight take {size / 2**30:,.0f} GiB, and this machine "
                f"has {memory / 2**30:,.0f} GiB. Choose a smaller train.model, or lower checkpoint.in_flight."
            )
