"""What a run asks its provider for, and the cluster that the provider plans for it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nighttrain.cluster.files import ClusterFile, read_cluster_file, refuse_unknown_resources
from nighttrain.cluster.layout import Needs
from nighttrain.cluster.model import ClusterShape, Layout
from nighttrain.cluster.settings import ClusterSettings
from nighttrain.errors import InputError


@dataclass(frozen=True)
class ClusterRequest:
    settings: ClusterSettings
    options: Any
    """The section of the settings that has the provider's name, if there is one."""
    path: Path
    """Of the cluster file."""
    needs: Needs
    packages: list[str]
    queue_s: float = 0
    """How long the run may wait in a queue."""

    @property
    def file_title(self) -> str:
        return f"the cluster file {self.settings.file}"

    def read_file(self) -> ClusterFile:
        file = read_cluster_file(self.path, self.settings.instance_types)
        refuse_unknown_resources(file, self.path)
        return file

    def wanted_of(self, shape: ClusterShape) -> ClusterShape:
        return shape.without_data_nodes() if self.needs.data_nodes == "no" else shape.model_copy()


@dataclass(frozen=True)
class ClusterPlan:
    settings: ClusterSettings
    layout: Layout
    file: ClusterFile | None
    """None for a cluster whose groups were found from its live nodes."""
    options: Any = None
    packages: list[str] = field(default_factory=list)
    """What the user's code needs on the nodes, as pip requirements."""
    place: dict[str, str] = field(default_factory=dict)
    """What finds the cluster again from its lease alone, such as a region or an address. Never a secret."""
    is_on_this_machine: bool = False
    is_simulated: bool = False
    """Its cloud is a stand-in on this machine, so a loopback address will do for storage."""
    notes: list[str] = field(default_factory=list)
    python: str = sys.executable
    """An interpreter on this machine in which the user's code is checked, and a rehearsal runs."""
    installed: dict[str, str] = field(default_factory=dict)
    """The versions of what was installed for that interpreter."""
    may_preload: bool = True
    """A rehearsal may fork its workers from one process that has imported the libraries."""
    queue_s: float = 0
    """How long its launch may wait in a queue, on top of its timeout. 0 if it has none."""
    on_queued: Callable[[float], None] = lambda seconds: None
    """Hears of each stretch in the queue, also of a launch that then fails."""


def refuse_unshared(plan: ClusterPlan, places: dict[str, str | None]) -> None:
    for setting, place in places.items():
        if place and not _nodes_can_read(plan, place):
            raise InputError(
                f"{setting}: {place} is on this machine, where the nodes of a cluster of several hosts cannot see it. "
                "Use s3://bucket/prefix, or list a folder that every node mounts in cluster.shared_folders."
            )


def _nodes_can_read(plan: ClusterPlan, place: str) -> bool:
    is_shared = any(Path(place).is_relative_to(folder) for folder in plan.settings.shared_folders)
    return plan.is_on_this_machine or is_shared or "://" in place
