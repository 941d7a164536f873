"""Tells when workers will never come. The autoscaler itself would try for ever, while the others are paid for."""

import time
from dataclasses import dataclass, field

from nighttrain.cluster.model import GROUP_LABEL, Layout, NodeGroup
from nighttrain.cluster.providers.aws import ray_logs
from nighttrain.cluster.providers.aws.ec2 import Instance
from nighttrain.cluster.providers.aws.errors import ErrorResponse
from nighttrain.errors import InfrastructureError

UNTOUCHED_S = 180.0


@dataclass
class Diagnosis:
    layout: Layout
    capacity_wait_s: float
    _first_seen: dict[str, float] = field(default_factory=dict)
    _group_of: dict[str, str] = field(default_factory=dict)

    def raise_if_hopeless(
        self, alive: list[Instance], ended: list[Instance], autoscaler_log: str, is_late: bool
    ) -> None:
        if not any(instance.is_head for instance in alive):
            raise InfrastructureError(
                f"the head was terminated while its workers were starting{why_ended(ended, True)}"
            )
        errors = ray_logs.worker_errors(autoscaler_log)
        for group in self.layout.groups:
            count = len(_of(group, alive))
            # One may be bad luck. The autoscaler would replace them for ever.
            if len(lost := _of(group, ended)) > group.min_nodes or (lost and is_late):
                raise InfrastructureError(f"the nodes of group {group.name} do not stay up{why_ended(lost, False)}")
            error = errors.get(group.selector[GROUP_LABEL]) or ray_logs.denial(autoscaler_log)
            if count < group.min_nodes and error and (is_late or not self._is_worth_waiting(group, error)):
                wanted = f"{group.min_nodes} × {group.instance_type}; it has {count}"
                raise error.to_exception(f"launch group {group.name} ({wanted}) from the head")
        # A node's first tag is set before anything is logged of it.
        running = [instance for instance in alive if not instance.is_head and instance.state == "running"]
        if running and all(instance.is_untouched for instance in running) and self._age_s("untouched") > UNTOUCHED_S:
            names = ", ".join(group.name for group in self.layout.groups if _of(group, running))
            raise InfrastructureError(
                f"the autoscaler launched nodes for group {names}, but has set none up in {UNTOUCHED_S:g} s. "
                "The likely cause is a missing permission: the head's role needs ec2:CreateTags, as in docs/aws.md."
            )

    def broken_node(self, alive: list[Instance], autoscaler_log: str) -> str | None:
        """One that the autoscaler has given up setting up, in words. It has terminated that one by now."""
        self._group_of |= {one.id: group.name for group in self.layout.groups for one in _of(group, alive)}
        abandoned = [one for one in ray_logs.abandoned_instances(autoscaler_log) if one in self._group_of]
        return f"the node {abandoned[0]} of group {self._group_of[abandoned[0]]}" if abandoned else None

    def _is_worth_waiting(self, group: NodeGroup, error: ErrorResponse) -> bool:
        is_transient = error.cause in ("no capacity", "an outage")
        return is_transient and self._age_s(f"refused {group.name}") < self.capacity_wait_s

    def _age_s(self, symptom: str) -> float:
        now = time.monotonic()
        return now - self._first_seen.setdefault(symptom, now)


def why_ended(ended: list[Instance], is_head: bool) -> str:
    for one in ended:
        if one.is_head == is_head:
            advice = (
                " (often a KMS key of the disks that may not be used)" if "InternalError" in one.ended_because else ""
            )
            return f": EC2 ended {one.id} with {one.ended_because}{advice}"
    return ""


def _of(group: NodeGroup, instances: list[Instance]) -> list[Instance]:
    return [instance for instance in instances if instance.node_type == group.selector[GROUP_LABEL]]
