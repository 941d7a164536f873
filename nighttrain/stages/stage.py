"""What the plan and the tasks need to know of a stage."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from nighttrain.cluster.model import ROLES, Layout, Role
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.scripts.settings import JobSettings
from nighttrain.common.settings import Settings
from nighttrain.errors import InputError
from nighttrain.ingest.settings import IngestSettings, SizingSettings
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.ingest.text.corpus import Corpus
from nighttrain.p2p.settings import P2PSettings
from nighttrain.storage import StorageSettings
from nighttrain.train.settings import CheckpointSettings, TrainSettings, ValidationSettings
from nighttrain.train.tracking.settings import TrackingSettings

Sections = dict[str, Settings]


class StageSettings(Settings):
    """The sections of the settings that stages read."""

    data: DataSettings = DataSettings()
    storage: StorageSettings = Field(default_factory=StorageSettings)
    ingest: IngestSettings = IngestSettings()
    sizing: SizingSettings = SizingSettings()
    train: TrainSettings = TrainSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    validation: ValidationSettings = ValidationSettings()
    p2p: P2PSettings = P2PSettings()
    tracking: TrackingSettings = TrackingSettings()


@dataclass(frozen=True)
class Inputs:
    """What a run's check has found, for a stage to try."""

    images: Catalog | None
    text: Corpus | None
    cluster: ClusterPlan
    folder: Path
    """From which the user's modules are imported."""
    timeout_s: float

    @property
    def catalog(self) -> Catalog:
        """For a stage that reads images."""
        assert self.images is not None
        return self.images

    @property
    def layout(self) -> Layout:
        return self.cluster.layout

    def require_training_rows(self, per_trainer: int) -> None:
        rows, trainers = self.catalog.splits["train"].num_rows, self.layout.trainers
        if rows < trainers * per_trainer and not self.catalog.pending:
            raise InputError(
                f"data.path: {self.catalog.path} has {rows} training rows, too few for {trainers} trainers, "
                f"which need {trainers * per_trainer}. Add images, or lower train.workers."
            )


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    description: str
    function: str
    """`module:function`, which a Ray job calls with a StageContext and the arguments."""
    arguments: Callable[..., dict[str, Any]]
    """Takes the StageSettings, and the result of each stage in `needs`."""
    metrics: tuple[str, ...] = ()
    """The names that it measures, so that a limit on a misspelt one is refused."""
    occasional_metrics: tuple[str, ...] = ()
    """Further names, of which a sound run may have no reading."""
    roles: Callable[[StageSettings], set[Role]] = lambda settings: set(ROLES)
    """The nodes that it uses, where the cluster has them. A run has no others."""
    measures_links: bool = False
    """It also uses nodes of other roles, if all trainers are on one."""
    needs: tuple[str, ...] = ()
    followed_by: tuple[str, ...] = ()
    """Stages that say how a part of this one went. A run that has this one has them too."""
    splits: tuple[str, ...] = ()
    """Those of the data set that it reads. A `val` that the data set lacks is held out of `train`."""
    reads: Callable[[StageSettings], Literal["images", "text", "its own"]] = lambda settings: "images"
    """The kind of data that those splits are of."""
    defaults: Callable[[StageSettings, ClusterPlan], Sections] = lambda settings, cluster: {}
    """The sections in which it has defaults of its own, with those filled in."""
    defaults_for_data: Callable[[StageSettings, Inputs], Sections] = lambda settings, inputs: {}
    """The same, once the data is listed."""
    check: Callable[[StageSettings, ClusterPlan], None] = lambda settings, cluster: None
    """Quickly refuses what would fail on this cluster."""
    check_inputs: Callable[[StageSettings, Inputs], None] = lambda settings, inputs: None
    """The slower checks, once the data is listed and the user's code has been imported."""
    user_code: Callable[[StageSettings], dict[str, str | None]] = lambda settings: {}
    """The functions that it may call, by the setting that names each."""
    extras: Callable[[StageSettings], list[str]] = lambda settings: []
    """Those of nighttrain's extras that it needs on the nodes."""
    ignored_on_rerun: tuple[str, ...] = ()
    """Sections whose settings and functions may change without making it run again, once it has passed."""
    is_repeatable: bool = True
    """It can run a second time in one attempt, to confirm a regression."""
    job: JobSettings | None = None
    """Set if it runs a command of the user's."""
