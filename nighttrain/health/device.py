"""One device, which is a GPU or else a node's CPU: what it is, and what was found on it."""

import shutil
from pathlib import Path

from pydantic import BaseModel

from nighttrain.cluster.gpus import Gpu
from nighttrain.health.nvml import GpuHealth


class Space(BaseModel):
    free_gib: float
    total_gib: float

    @classmethod
    def of(cls, folder: Path | str) -> "Space | None":
        if not Path(folder).is_dir():
            return None
        total, _, free = shutil.disk_usage(folder)
        return cls(free_gib=free / 2**30, total_gib=total / 2**30)


class Device(BaseModel):
    name: str
    """Its node's place in its group, and its own place on the node, as the p2p benchmarks name a rank."""
    node: str = ""
    """The host and the instance, as their owner knows them."""
    host: str = ""
    """Devices with the same host share its cores and its buses."""
    kind: str = ""
    gpu: Gpu | None = None
    nvml: GpuHealth | None = None
    disk: Space | None = None
    shm: Space | None = None
    clock_skew_s: float = 0.0
    """Against the head's clock, less what the round trip could explain."""
    rates: dict[str, float] = {}
    below_peers: dict[str, float] = {}
    fault: str = ""
    """It gave a wrong result, raised an error, or did not answer."""

    @property
    def title(self) -> str:
        return f"{self.gpu or 'The CPU'} of {self.name} on {self.node}" if self.kind else f"{self.name} on {self.node}"
