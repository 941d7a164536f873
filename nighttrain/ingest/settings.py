from typing import Annotated, Literal

from pydantic import Field

from nighttrain.cluster.model import Layout, Placement
from nighttrain.common.settings import Settings

LoaderName = Literal["tuned", "reference", "torch", "mock"]

ROWS_PER_TRAINER = 2048
# MLPerf Storage's ResNet-50 steps: 400 rows in 0.435 s on an A100, and in 0.224 s on an H100.
ACCELERATOR_ROWS_PER_S = {"A100": 400 / 0.435, "H100": 400 / 0.224}


class IngestSettings(Settings):
    loader: LoaderName = "tuned"
    """tuned; reference (the recipe of Ray's own benchmark); torch (DataLoader); or mock (no loading: the ceiling)."""
    rows: int | None = Field(default=None, ge=1)
    """Rows per repeat, cycling a smaller set. Default: 2048 per trainer, or 4 times that if data nodes autoscale."""
    repeats: int = Field(default=3, ge=1, le=1000)
    """Timed passes, after one short pass to warm up."""
    step: Literal["skip", "emulated", "model"] = "skip"
    """What a trainer does with a batch: nothing; sleep as long as an accelerator would take; or train train.model."""
    accelerator_rows_per_s: float | None = Field(default=None, gt=0)
    """Speed of one emulated accelerator. Default: ResNet-50 on an H100 if the trainers are H100s, else on an A100."""
    batch_size: int = Field(default=32, ge=1, le=8192)
    """Rows per step of each trainer."""
    image_size: int = Field(default=224, ge=8, le=2048)
    """Side of the square crop, in pixels."""
    placement: Placement | None = None
    """Where data tasks run: data-nodes, or anywhere (trainers' nodes too). Default: data-nodes, if there are any."""

    node_rows_per_s: float | None = Field(default=None, gt=0)
    """Emulates slow storage: the most rows per second that one data node can read."""

    def rows_for(self, layout: Layout) -> int:
        time_to_scale = 4 if any(group.autoscales for group in layout.with_role("data")) else 1
        return self.rows or ROWS_PER_TRAINER * layout.trainers * time_to_scale

    def accelerator_for(self, layout: Layout) -> tuple[str, float]:
        """What to call the emulated accelerator, and its rows per second."""
        if self.accelerator_rows_per_s:
            return f"an accelerator at {self.accelerator_rows_per_s:,g} rows/s", self.accelerator_rows_per_s
        name = "H100" if layout.train_group.accelerator == "H100" else "A100"
        return f"an {name} training ResNet-50", ACCELERATOR_ROWS_PER_S[name]


class SizingSettings(Settings):
    target: float = Field(default=0.9, gt=0, lt=1)
    """The share of their time that the trainers should be busy."""
    seconds: float = Field(default=12, ge=1, le=3600)
    """About how long each size is measured."""
    prices: dict[str, Annotated[float, Field(ge=0)]] = {}
    """Price per node-hour, by instance type or group name, such as {r6i.4xlarge: 1.01}. Default: count node-hours."""
    loading_hours: float = Field(default=1, gt=0)
    """How long a job of yours trains, and so loads data."""
    other_hours: float = Field(default=0.5, ge=0)
    """How long its cluster is up without loading: setting up, evaluating, waiting."""
