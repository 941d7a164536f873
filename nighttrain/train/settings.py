import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from nighttrain.common.settings import (
    FunctionName,
    PathOrS3,
    Settings,
    built_in_or_function,
    function_name,
    is_users,
    path_or_s3,
)
from nighttrain.record import Better

CheckpointMode = Literal["async", "sync", "custom"]
Precision = Literal["auto", "fp32", "bf16"]
Strategy = Literal["ddp", "fsdp2"]

BUILT_IN_WORKLOADS = ("image", "lm")
SMALL_MODEL = "small"
TRANSFORMING_INPUT = ("googlenet", "inception_v3")
"""Their published weights learnt on another scale than ImageNet's, to which `transform_input` converts."""
BUILT_IN_VALIDATIONS = ("map_batches", "trainer", "inline")
BUILT_IN_METRICS: dict[str, Better] = {"accuracy": "higher", "perplexity": "lower", "loss": "lower"}
CHECKPOINTS = 3
WEIGHTS_SHARE = 0.8
"""Of a device's memory, the most that weights and optimizer state may take. The rest is for activations."""
HUB_URI = re.compile(r"hf://(?P<repository>[\w.-]+/[\w.-]+)(@(?P<revision>[\w.-]+))?(/(?P<file>.+))?")


class TrainSettings(Settings):
    workload: str = "image"
    """What is trained: an `image` classifier, a language model (`lm`), or your own `module:attribute`."""
    model: str = SMALL_MODEL
    """For images: `small` (a small residual network), a torchvision classifier such as `resnet50`, or your own
    `module:function`, which is called with the number of classes. For `lm`: `small`, `125m`, `1b`, `3b` or `8b`. On
    real GPUs the defaults are `resnet50` and `125m`."""
    strategy: Strategy = "ddp"
    """With `ddp` every trainer holds the whole model. `fsdp2` shards the model, its optimizer and its checkpoints. The
    default for `lm` is `fsdp2`."""
    weights: str | None = None
    """The weights to start from: a `.pt`, `.pth` or `.safetensors` file, either local or on S3, or a Hugging Face
    repository written as `hf://owner/name[@revision][/file]`."""
    epochs: int = Field(default=3, ge=1)
    """The number of passes over the training split. For images on real GPUs the default rises until they make 300
    steps. For `lm` it is 1."""
    workers: int | None = Field(default=None, ge=1)
    """The number of trainers, which ingest uses too. The default is one for each GPU of the train group."""
    accelerator: str | None = None
    """The GPU type to train on, such as `A100`. The default is that of the cluster file's train group."""
    batch_size: int = Field(default=32, ge=1, le=8192)
    """The largest number of rows that each trainer takes in one forward pass. On real GPUs the default for `resnet50`
    is 128, or as many as fit. For `lm` it follows from the model's size."""
    accumulation_steps: int = Field(default=1, ge=1, le=1024)
    """The number of forward and backward passes whose gradients make up one step."""
    learning_rate: float = Field(default=0.003, gt=0)
    """The peak learning rate of AdamW. It is reached after a tenth of the steps, and then decays along a cosine. The
    default for `lm` follows from the model's size."""
    optimizer: FunctionName | None = None
    """Your own `module:function` in place of AdamW. It is called with the model and the number of steps, and returns an
    optimizer, or an optimizer and its scheduler."""
    loss: FunctionName | None = None
    """Your own `module:function` in place of cross-entropy. It is called with the logits and the targets, and returns
    the mean loss."""
    clip_grad_norm: float | None = Field(default=None, gt=0)
    """The largest norm of a step's gradient. By default only `lm` clips, at 1."""
    activation_checkpointing: bool = False
    """Computes each block's activations again in the backward pass, which saves their memory."""
    sequence_length: int | None = Field(default=None, ge=2, le=131_072)
    """The number of tokens in a row of `lm`. The default is 128 for the `small` model, and otherwise 2048."""
    image_size: int | None = Field(default=None, ge=8, le=2048)
    """The side of the model's input in pixels. The default is 224. For the `small` model it is 64, or the side of the
    images if they are smaller than that."""
    augmentation: Literal["auto", "imagenet", "light", "shift", "none"] = "auto"
    """How training images are augmented. `imagenet` is a random resized crop and a flip, `light` is a shift and a flip,
    and `shift` only shifts. `auto` uses `shift` if your images have up to 64 pixels a side, or else `imagenet`."""
    transform: FunctionName | None = None
    """Your own `module:function` in place of the augmentation. It takes a Pillow image, and returns one."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The random seed for the initial weights, the order of the rows and their augmentation."""
    precision: Precision = "auto"
    """The precision of the forward pass. The weights stay fp32. `auto` is `bf16` on a GPU that has it, and otherwise
    `fp32`."""
    compile: bool = False
    """Compiles the model with `torch.compile`, which needs a C compiler on the trainers' nodes. The time that it takes
    counts as warm-up."""

    @property
    def functions(self) -> dict[str, str | None]:
        """Those that may be the user's, by their setting."""
        return {
            f"train.{name}": getattr(self, name) for name in ("workload", "model", "optimizer", "loss", "transform")
        }

    @property
    def rows_per_step(self) -> int:
        """Of one trainer."""
        return self.batch_size * self.accumulation_steps

    @property
    def tokens_per_row(self) -> int:
        return self.sequence_length or (128 if self.model == SMALL_MODEL else 2048)

    @field_validator("workload")
    @classmethod
    def _built_in_or_users(cls, name: str) -> str:
        return built_in_or_function(name, BUILT_IN_WORKLOADS)

    @field_validator("model")
    @classmethod
    def _name_or_function(cls, name: str) -> str:
        if is_users(name):
            return function_name(name)
        if not re.fullmatch(r"\w{1,100}", name):  # `check` asks torchvision, whose import is slow
            raise ValueError("must be small, a classifier of torchvision's, a size of lm, or your own module:function")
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
    """How checkpoints are saved. `async` copies the state and uploads it while training continues, `sync` saves it to
    disk and uploads it while training waits, and `custom` writes it straight to storage."""
    fn: FunctionName | None = None
    """Your own writer for the `custom` mode, as `module:function`. It must write `state.pt` under the URI that it
    gets."""
    every_steps: int | None = Field(default=None, ge=1)
    """Saves a checkpoint at this interval, and after the last step. By default one is saved after each epoch, and
    at least three in all for `lm` or your own workload."""
    keep_best: int = Field(default=2, ge=0)
    """How many of the best checkpoints are kept, in addition to the latest one."""
    best_by: str | None = None
    """The validation metric that ranks checkpoints. The default is the first of accuracy, perplexity and loss, or else
    the only metric."""
    best_is: Literal["highest", "lowest"] | None = None
    """Which end of that metric is best. It is required for any metric other than accuracy, perplexity and loss."""
    in_flight: int = Field(default=2, ge=1, le=16)
    """How many `async` checkpoints may be waiting or uploading before training pauses. Each holds a copy of the
    state."""

    @model_validator(mode="after")
    def _function_needs_custom_mode(self) -> Self:
        if self.fn and self.mode != "custom":
            raise ValueError(f"checkpoint.fn is only called with checkpoint.mode=custom, and the mode is {self.mode}")
        return self


class ValidationSettings(Settings):
    fn: str = "map_batches"
    """How checkpoints are scored: by `map_batches` (Ray Data), by `trainer` (a nested TorchTrainer), `inline` (on the
    trainers, while training waits), or by your own `module:function`."""
    metrics: dict[str, Better] = {}
    """Other metrics of your function that may raise alerts, each with its better direction, such as `{f1: higher}`."""
    checkpoint: PathOrS3 | None = None
    """The folder of the checkpoint that the `validate/checkpoint` deployment scores."""
    workers: int | None = Field(default=None, ge=1)
    """The number of GPUs that score one checkpoint. The default is the whole validation group, or one in a
    rehearsal."""
    accelerator: str | None = None
    """The GPU type to validate on, such as `A10G`. The default is that of the cluster file's validation group."""
    fn_gpus: int = Field(default=1, ge=0)
    """The number of GPUs reserved for your own function. Set it to 0 if the function starts GPU tasks itself."""
    batch_size: int = Field(default=64, ge=1, le=8192)
    """The number of rows in each forward pass. For `lm` or your own workload the default is `train.batch_size`."""
    timeout_s: float = Field(default=900, gt=0)
    """Seconds allowed for one validation, including the wait for its nodes."""

    @field_validator("fn")
    @classmethod
    def _built_in_or_function(cls, name: str) -> str:
        return built_in_or_function(name, BUILT_IN_VALIDATIONS)
