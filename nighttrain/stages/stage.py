"""What the plan and the tasks need to know of a stage."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from nighttrain.ingest.settings import IngestSettings, SizingSettings
from nighttrain.ingest.sources import DataSettings
from nighttrain.p2p.settings import P2PSettings
from nighttrain.settings import Settings
from nighttrain.storage import StorageSettings
from nighttrain.train.settings import CheckpointSettings, TrainSettings, ValidationSettings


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


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    description: str
    function: str
    """`module:function`, which a Ray job calls with a StageContext and the arguments."""
    arguments: Callable[..., dict[str, Any]]
    """Takes the StageSettings, and the result of each stage in `needs`."""
    needs: tuple[str, ...] = ()
    user_code: Callable[[StageSettings], dict[str, str | None]] = lambda settings: {}
    """The functions that it may call, by the setting that names each."""
    ignored_on_rerun: tuple[str, ...] = ()
    """Sections whose settings and functions may change without making it run again, once it has passed."""
    is_repeatable: bool = True
    """It can run a second time in one attempt, to confirm a regression."""
