"""What is written beside a checkpoint's files. Only a manifest, written last, proves the checkpoint whole."""

from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from nighttrain.cluster.gpus import Gpu
from nighttrain.common.settings import is_users
from nighttrain.record import Failure
from nighttrain.train.architectures import SIZES, Architecture
from nighttrain.train.settings import Precision, Strategy

MANIFEST_VERSION = 1
STATE_FILE = "state.pt"
INDEX_FILE = ".metadata"
"""A sharded checkpoint has this in place of STATE_FILE."""


class FileEntry(BaseModel):
    bytes: int
    sha256: str


class Vocabulary(BaseModel):
    """How text became tokens."""

    name: str
    """`bytes`, whose tokens are those of UTF-8, or the name of a tokenizer's file."""
    sha256: str | None = None
    size: int
    end_token: int
    """It stands before and after each document."""


class Recipe(BaseModel):
    """Everything that decides the weights. Training resumes only from a checkpoint of the same recipe."""

    workload: str = "image"
    model: str
    code_digests: dict[str, str] = {}
    """Of the user's functions that take part in training."""
    transform_input: bool = False
    """torchvision's option of that name, which GoogLeNet and Inception have."""
    weights: str | None = None
    weights_revision: str | None = None
    """The commit of weights from the hub."""
    classes: list[str] = []
    image_size: int = 0
    augmentation: Literal["imagenet", "light", "shift", "none"] = "none"
    """With a `transform`, it only decides how images are evaluated."""
    transform: str | None = None
    tokenizer: Vocabulary | None = None
    sequence_length: int = 0
    epochs: int
    trainers: int
    """Those that began the training. With `batch_size` and `accumulation_steps` they make the global batch."""
    batch_size: int
    accumulation_steps: int = 1
    learning_rate: float | None
    """None with an `optimizer` of the user's, which has its own."""
    optimizer: str | None = None
    loss: str | None = None
    clip_grad_norm: float | None = None
    strategy: Strategy = "ddp"
    activation_checkpointing: bool = False
    seed: int
    precision: Precision = "auto"
    compile: bool = False
    data_fingerprint: str

    @property
    def builder(self) -> str:
        """The name of what builds the model."""
        return self.workload if is_users(self.workload) else self.model

    @property
    def architecture(self) -> Architecture:
        """Of the language model."""
        assert self.tokenizer is not None
        return replace(SIZES[self.model], vocab_size=self.tokenizer.size)

    def differences(self, other: "Recipe") -> list[str]:
        plain = {"code_digests": "your code", "data_fingerprint": "the data"}
        return [plain.get(name, name) for name, value in self if value != getattr(other, name)]


class TimeSpent(BaseModel):
    """Where the seconds of a training went, up to a checkpoint or to its end."""

    attempt: int
    training: float = 0.0
    start_up: float = 0.0
    data_wait: float = 0.0
    checkpoints: float = 0.0


class Manifest(BaseModel):
    version: int = MANIFEST_VERSION
    step: int
    epoch: float
    """Epochs done, which is whole at an epoch's end."""
    metrics: dict[str, float]
    """Training's own."""
    recipe: Recipe
    data: dict[str, Any]
    """The `data` settings, so that the checkpoint can be validated alone."""
    unreadable_rows: list[int] = []
    """The ids of the training rows that were skipped so far."""
    inference: dict[str, Any] = {}
    """What it takes to use the weights elsewhere. It follows from the recipe."""
    spent: TimeSpent | None = None
    files: dict[str, FileEntry] = {}

    @property
    def is_sharded(self) -> bool:
        return self.recipe.strategy == "fsdp2"


class Validation(BaseModel):
    attempt: int
    job_id: str
    way: str
    code_digest: str | None = None
    """Of the user's function."""
    metrics: dict[str, float] = {}
    failure: Failure | None = None
    timed_out: bool = False
    nodes: dict[str, int] = {}
    """How many nodes of each group took part."""
    gpus: list[tuple[str, Gpu]] = []
    """Those that scored it, each with its node."""
    rows: int | None = None
    """None where the user's function did the scoring."""
    unreadable: dict[str, str] = {}
    started_at: datetime
    seconds: float = 0.0
