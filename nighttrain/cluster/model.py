"""A cluster's shape, and where on it each kind of work runs."""

from collections.abc import Collection, Iterable
from typing import Any, Literal

from pydantic import BaseModel

Role = Literal["train", "data", "validate"]
ROLES: tuple[Role, ...] = ("train", "data", "validate")
Placement = Literal["data-nodes", "anywhere"]

ACCELERATOR_LABEL = "ray.io/accelerator-type"
SUBCLUSTER_LABEL = "ray-subcluster"  # Ray Data budgets from the nodes that share one value of this
GROUP_LABEL = "nighttrain/group"


class NodeGroup(BaseModel):
    name: str
    instance_type: str | None
    min_nodes: int
    max_nodes: int
    cpus_per_node: int | None
    gpus_per_node: int | None
    """None where the instance type is unknown."""
    accelerator: str | None
    role: Role
    labels: dict[str, str] = {}
    selector: dict[str, str] = {}
    """The labels that find this group's nodes."""

    @property
    def max_gpus(self) -> int:
        return self.max_nodes * (self.gpus_per_node or 0)

    @property
    def max_cpus(self) -> int:
        return self.max_nodes * (self.cpus_per_node or 0)

    @property
    def autoscales(self) -> bool:
        return self.max_nodes > self.min_nodes

    def facts(self) -> dict[str, Any]:
        """What may be shown and stored. A file's other keys can hold values from the environment."""
        return self.model_dump(include=NodeGroup.model_fields.keys() - {"labels", "selector"})

    def node_type(self, other_resources: dict[str, int]) -> dict[str, Any]:
        """As Ray's autoscaler takes it."""
        resources = other_resources | {"CPU": self.cpus_per_node or 0, "GPU": self.gpus_per_node or 0}
        labels = dict(self.labels)
        if self.gpus_per_node and self.accelerator:
            resources[f"accelerator_type:{self.accelerator}"] = 1
            labels[ACCELERATOR_LABEL] = self.accelerator
        return {"resources": resources, "labels": labels, "min_workers": self.min_nodes, "max_workers": self.max_nodes}

    def describe(self) -> str:
        nodes = f"{self.min_nodes}–{self.max_nodes}" if self.autoscales else str(self.max_nodes)
        if self.cpus_per_node is None:
            return f"{nodes} × (resources unknown)"
        gpus = f", {self.gpus_per_node} {self.accelerator or 'GPU'}" if self.gpus_per_node else ""
        return f"{nodes} × ({self.cpus_per_node} CPU{gpus})"


class Head(BaseModel):
    instance_type: str | None


class ClusterShape(BaseModel):
    head: Head
    groups: list[NodeGroup]
    left_out: list[NodeGroup] = []
    """The groups for which this run has no work."""

    def with_role(self, role: Role) -> list[NodeGroup]:
        return [group for group in self.groups if group.role == role and group.max_nodes]

    def without_data_nodes(self) -> "ClusterShape":
        return ClusterShape(head=self.head, groups=[group for group in self.groups if group.role != "data"])


class Layout(ClusterShape):
    """The cluster as it will run: all that a stage needs to place its work, and to check where it ran."""

    trainers: int
    validators: int
    placement: Placement
    emulated: bool
    """Its GPUs are logical: Ray reserves them, and the work runs on CPUs."""
    data_selector: dict[str, str]
    validation_selector: dict[str, str]
    node_start_s: float
    """How long a new node may take to join."""
    idle_timeout_s: float

    @property
    def train_group(self) -> NodeGroup:
        return self.with_role("train")[0]

    def for_roles(self, roles: Collection[str]) -> "Layout":
        """A layout is planned around its train group, even for a run that then leaves it out."""
        if "train" in roles:
            return self
        return self.model_copy(update={"groups": [one for one in self.groups if one.role != "train"], "trainers": 0})

    @property
    def trains_on_gpus(self) -> bool:
        return not self.emulated and any(group.gpus_per_node for group in self.with_role("train"))

    @property
    def validation_group(self) -> NodeGroup | None:
        return next(iter(self.with_role("validate")), None)

    @property
    def loading_groups(self) -> list[NodeGroup]:
        """Where Ray Data may load training data."""
        return [*self.with_role("data"), *(self.with_role("train") if self.placement == "anywhere" else [])]

    @property
    def loading_cpus(self) -> int:
        return sum(group.max_cpus for group in self.loading_groups)

    def group_of(self, node_labels: dict[str, str]) -> NodeGroup | None:
        return next((group for group in self.groups if selects(group.selector, node_labels)), None)


def selects(selector: dict[str, str], labels: dict[str, str]) -> bool:
    return all(labels.get(key) in values_of(condition) for key, condition in selector.items())


def values_of(condition: str) -> list[str]:
    """For the two of Ray's forms that we use: `value`, and `in(one,another)`."""
    return condition.removeprefix("in(").removesuffix(")").split(",")


def any_of(values: Iterable[str]) -> str:
    distinct = sorted(set(values))
    return distinct[0] if len(distinct) == 1 else f"in({','.join(distinct)})"
