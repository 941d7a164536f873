"""The cluster that a run asks its provider for."""

from dataclasses import dataclass, field

from nighttrain.cluster.aws.settings import AwsSettings
from nighttrain.cluster.files import ClusterFile
from nighttrain.cluster.model import Layout
from nighttrain.cluster.settings import ClusterSettings


@dataclass(frozen=True)
class Order:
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
