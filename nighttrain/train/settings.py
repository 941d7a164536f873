import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from nighttrain.common.settings import FunctionName, PathOrS3, Settings, function_name, path_or_s3
from nighttrain.record import Better

CheckpointMode = Literal["async", "sync", "custom"]

SMALL_MODEL = "small"
TRANSFORMING_INPUT = ("googlenet", "inception_v3")
"""Their published weights learnt on another scale than ImageNet's, to which `transform_input` converts."""
BUILT_IN_VALIDATIONS = ("map_batches", "trainer", "inline")
BUILT_IN_METRICS: dict[str, Better] = {"accuracy": "higher", "loss": "lower"}
HUB_URI = re.compile(r"hf://(?P<repository>[\w.-]+/[\w.-]+)(@(?P<revision>[\w.-]+))?(/(?P<file>.+))?")


def is_users(name: str | None) -> bool:
    return name is not None and ":" in name


class TrainSettings(Settings):
    model: str = SMALL_MODEL
    """small (a little residual network); a torchvision name such as resnet50; or module:function(num_classes)."""
    weights: str | None = None
    """Weights to start from: a .pt, .pth or .safetensors file, local or s3://; or hf://owner/name[@revision][/file]."""
    epochs: int = Field(default=3, ge=1)
    """Passes over the training split."""
    workers: int | None = Field(default=None, ge=1)
    """Trainers, for ingest too. Default: one per GPU of the train group."""
    accelerator: str | None = None
    """The GPU type that trains, such as A100. Default: that of the cluster file's train group."""
    batch_size: int = Field(default=32, ge=1, le=8192)
    """The most rows per step of each trainer."""
    learning_rate: float = Field(default=0.003, gt=0)
    """AdamW's peak rate: reached after a tenth of the steps, then lowered along a cosine."""
    image_size: int | None = Field(default=None, ge=8, le=2048)
    """Side of the model's input. Default: 224, or for the small model 64, or the side of images smaller than that."""
    augmentation: Literal["auto", "imagenet", "light", "shift", "none"] = "auto"
    """imagenet (random resized crop, flip); light (shift, flip); shift; none. auto is shift up to 64 pixels."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds the first weights, the order of rows and their augmentation."""

    @field_validator("model")
    @classmethod
    def _name_or_function(cls, name: str) -> str:
        if is_users(name):
            return function_name(name)
        if not name.isidentifier() or len(name) > 100:  # `check` asks torchvision, whose import is slow
            raise ValueError("must be small, a classifier of torchvision's, or your own module:function")
        return name

    @field_validator("weights")
    @classmethod
    def _file_or_hub(cls, weights: str | None) -> str | None:
        if weights and weights.startswith("hf://"):
            if not HUB_URI.fullmatch(weights):
                raise ValueError("must be hf://owner/name, with @revision and /file after it if need be")
            return weights
        return None if weights is None else path_or_s3(weights)


class CheckpointSettings(Settings):
    mode: CheckpointMode = "async"
    """async (copy; upload behind the loop); sync (save to disk, then upload); custom (write straight to storage)."""
    fn: FunctionName | None = None
    """With mode custom: your module:function(state, uri, **context), which writes state.pt under `uri`."""
    every_steps: int | None = Field(default=None, ge=1)
    """Save every this many steps, and after the last. Default: after each epoch."""
    keep_best: int = Field(default=2, ge=0)
    """How many of the best checkpoints are kept, besides the latest."""
    best_by: str | None = None
    """The validation metric that ranks checkpoints. Default: accuracy, else loss, else the only metric."""
    best_is: Literal["highest", "lowest"] | None = None
    """Which value of that metric is best. Needed for any but accuracy and loss."""
    in_flight: int = Field(default=2, ge=1, le=16)
    """With mode async: how many checkpoints may be on their way before training waits. Each holds one copy."""

    @model_validator(mode="after")
    def _function_needs_custom_mode(self) -> Self:
        if self.fn and self.mode != "custom":
            raise ValueError(f"checkpoint.fn is only called with checkpoint.mode=custom, and the mode is {self.mode}")
        return self


class ValidationSettings(Settings):
    fn: str = "map_batches"
    """map_batches; trainer (a nested TorchTrainer); inline (training waits); or your own module:function."""
    metrics: dict[str, Better] = {}
    """Your function's further metrics that may raise alerts, and which way is better: {mae: lower, f1: higher}."""
    checkpoint: PathOrS3 | None = None
    """For validate/checkpoint: the folder of the checkpoint to score."""
    workers: int | None = Field(default=None, ge=1)
    """GPUs that score one checkpoint. Default: all of the validation group's, or one in a rehearsal."""
    accelerator: str | None = None
    """The GPU type that validates, such as A10G. Default: that of the cluster file's validation group."""
    fn_gpus: int = Field(default=1, ge=0)
    """GPUs reserved for your own function. Set 0 if it starts GPU tasks itself."""
    batch_size: int = Field(default=64, ge=1, le=8192)
    """Rows per forward pass."""
    timeout_s: float = Field(default=900, gt=0)
    """How long one validation may take, the wait for its nodes included."""

    @field_validator("fn")
    @classmethod
    def _built_in_or_function(cls, name: str) -> str:
        if is_users(name):
            return function_name(name)
        if name not in BUILT_IN_VALIDATIONS:
            raise ValueError(f"must be {', '.join(BUILT_IN_VALIDATIONS)}, or your own module:function")
        return name
