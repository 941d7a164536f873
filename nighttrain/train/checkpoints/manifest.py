"""What is written beside a checkpoint's files. Only a manifest, written last, proves the checkpoint whole."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from nighttrain.cluster.gpus import Gpu
from nighttrain.record import Failure
from nighttrain.train.settings import Precision

MANIFEST_VERSION = 1
STATE_FILE = "state.pt"


class FileEntry(BaseModel):
    bytes: int
    sha256: str


class Recipe(BaseModel):
    """Everything that decides the weights. Training resumes only from a checkpoint of the same recipe."""

    model: str
    code_digests: dict[str, str] = {}
    """Of the user's functions that build the model and write its checkpoints."""
    transform_input: bool = False
    """torchvision's option of that name, which GoogLeNet and Inception have."""
    weights: str | None
    weights_revision: str | None = None
    """The commit of weights from the hub."""
    classes: list[str]
    image_size: int
    augmentation: Literal["imagenet", "light", "shift", "none"]
    epochs: int
    trainers: int
    batch_size: int
    learning_rate: float
    seed: int
    precision: Precision = "auto"
    compile: bool = False
    data_fingerprint: str

    def differences(self, other: "Recipe") -> list[str]:
        plain = {"code_digests": "your code", "data_fingerprint": "the data"}
        return [plain.get(name, name) for name, value in self if value != getattr(other, name)]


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
    files: dict[str, FileEntry] = {}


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
