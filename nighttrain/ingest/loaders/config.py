"""What every loader is given."""

from dataclasses import dataclass

from nighttrain.ingest.decode import Transform
from nighttrain.ingest.sources import Source


@dataclass(frozen=True)
class LoaderConfig:
    source: Source
    transform: Transform
    seed: int
    selector: dict[str, str]
    """The nodes that may run its data tasks."""
    cpus: int
    """The most CPUs that those nodes can have."""

    @property
    def sequential_readers(self) -> int:
        return max(2, self.cpus // 4)
