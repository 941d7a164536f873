import re
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, field_validator

from nighttrain.cluster.gpus import Gpu
from nighttrain.cluster.model import Layout, Placement
from nighttrain.common.settings import Settings, built_in_or_function

BUILT_IN_LOADERS = ("tuned", "reference", "torch", "mock")

ROWS_PER_TRAINER = 2048
# MLPerf Storage's ResNet-50 steps: the rows of a batch, over its seconds.
ACCELERATOR_ROWS_PER_S = {"A100": 400 / 0.435, "H100": 400 / 0.224}
AFTER_H100 = {"H200", "GH200", "B200", "GB200", "B300", "GB300"}
"""MLPerf Storage has no such figure for these."""


class Accelerator(NamedTuple):
    """The one that trainers emulate, and that ingest has to keep busy."""

    title: str
    rows_per_s: float
    notes: tuple[str, ...] = ()


class IngestSettings(Settings):
    loader: str = "tuned"
    """The data loader. `tuned` is nighttrain's Ray Data pipeline, `reference` is the recipe of Ray's own benchmark,
    `torch` is a PyTorch DataLoader, and `mock` loads nothing, which shows the upper limit. It can also be your own
    `module:function`, which returns a `ray.data.Dataset`."""
    reference_share: float | None = Field(default=None, ge=0, le=1)
    """After the chosen loader, also measure `reference`, on this share of `ingest.rows`. The nightly's default is 1, or
    0.125 in a rehearsal. That of other deployments is 0."""
    rows: int | None = Field(default=None, ge=1)
    """The number of rows in each timed pass; a smaller data set is repeated. The default is 2,048 for each trainer, or
    four times as many if the data nodes autoscale."""
    repeats: int = Field(default=3, ge=1, le=1000)
    """The number of timed passes. One short warm-up pass comes first."""
    step: Literal["skip", "emulated", "model"] = "skip"
    """What a trainer does with each batch. `skip` does nothing, `emulated` sleeps for as long as an accelerator would
    take, and `model` trains `train.model`."""
    accelerator_rows_per_s: float | None = Field(default=None, gt=0)
    """The speed of one emulated accelerator. The default is that of ResNet-50 on the trainers' GPUs if they are A100s
    or H100s. An H100 stands in for its successors, an A100 for any other GPU, and a note says so."""
    batch_size: int = Field(default=32, ge=1, le=8192)
    """The number of rows that each trainer takes in one step."""
    image_size: int = Field(default=224, ge=8, le=2048)
    """The side of the square crop, in pixels."""
    placement: Placement | None = None
    """Where data tasks run: on `data-nodes` only, or `anywhere`, which includes the trainers' nodes. The default is
    `data-nodes` if the cluster has any."""

    node_rows_per_s: float | None = Field(default=None, gt=0)
    """Emulates slow storage by limiting how many rows one data node can read in a second."""

    @field_validator("loader")
    @classmethod
    def _built_in_or_function(cls, name: str) -> str:
        return built_in_or_function(name, BUILT_IN_LOADERS)

    def rows_for(self, layout: Layout) -> int:
        time_to_scale = 4 if any(group.autoscales for group in layout.with_role("data")) else 1
        return self.rows or ROWS_PER_TRAINER * layout.trainers * time_to_scale

    def accelerator_for(self, layout: Layout, gpu: Gpu | None) -> Accelerator:
        """`gpu` is the trainers' own. Logical GPUs are of the type that the cluster file states."""
        if rate := self.accelerator_rows_per_s:
            return Accelerator(f"an accelerator at {rate:,g} rows/s", rate)
        name = gpu.name if gpu else layout.train_group.accelerator
        words = set(re.findall(r"[A-Z0-9]+", (name or "").upper()))
        known = next((one for one in ACCELERATOR_ROWS_PER_S if one in words), None)
        taken = known or ("H100" if words & AFTER_H100 else "A100")
        title = f"an {taken} training ResNet-50"
        if known or not name:
            return Accelerator(title, ACCELERATOR_ROWS_PER_S[taken])
        bound = ", and yours may need more" if taken == "H100" else ""
        note = (
            f"No speed is known for the {name}, so the demand is that of an {taken}{bound}. "
            "Set ingest.accelerator_rows_per_s to what one of your GPUs takes."
        )
        return Accelerator(title, ACCELERATOR_ROWS_PER_S[taken], (note,))


class SizingSettings(Settings):
    target: float = Field(default=0.9, gt=0, lt=1)
    """The share of the time that the trainers should be busy."""
    seconds: float = Field(default=12, ge=1, le=3600)
    """The approximate number of seconds for which each cluster size is measured."""
    prices: dict[str, Annotated[float, Field(ge=0)]] = {}
    """Prices per node-hour, by instance type or group name, such as `{r6i.4xlarge: 1.01}`. Without prices, costs are
    given in node-hours."""
    loading_hours: float = Field(default=1, gt=0)
    """How many hours the job that you want priced spends training, and therefore loading data."""
    other_hours: float = Field(default=0.5, ge=0)
    """How many hours that job's cluster is up without loading data, for example during set-up and evaluation."""
