"""The cluster that a run asks its provider for."""

from dataclasses import dataclass, field
from pathlib import Path

from nighttrain.cluster.files import ClusterFile
from nighttrain.cluster.model import Layout
from nighttrain.cluster.providers.aws.settings import AwsSettings
from nighttrain.cluster.settings import ClusterSettings
from nighttrain.errors import InputError


@dataclass(frozen=True)
class ClusterPlan:
    settings: ClusterSettings
    layout: Layout
    file: ClusterFile | None
    """None for an attached cluster whose groups were found from its live nodes."""
    aws: AwsSettings = field(default_factory=AwsSettings)
    packages: list[str] = field(default_factory=list)
    """What the user's code needs on the nodes, as pip requirements."""
    place: dict[str, str] = field(default_factory=dict)
    """What finds the cluster again from its lease alone, such as a region or an address. Never a secret."""
    is_on_this_machine: bool = False
    notes: list[str] = field(default_factory=list)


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
