"""The arithmetic of sizing: what more nodes will supply, and what they cost."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from nighttrain.cluster.model import Layout
from nighttrain.errors import InputError

MEASURED_SIZES = (1, 2)


def refuse_nothing_to_size(layout: Layout) -> None:
    groups = layout.with_role("data")
    if not groups or groups[0].max_nodes < max(MEASURED_SIZES):
        raise InputError(
            f"Sizing needs a data group that may have {max(MEASURED_SIZES)} nodes or more. "
            "Raise its max_nodes in the cluster file. In a rehearsal, also raise cluster.rehearsal_data_nodes."
        )


@dataclass(frozen=True)
class Supply:
    """Amdahl's law: a row costs `divided_s`, which the nodes share, and `serial_s`, which more nodes do not shorten."""

    divided_s: float
    serial_s: float

    @classmethod
    def fit(cls, with_one: float, with_two: float) -> Self:
        """From rows per second. Noise must not promise more than linear growth, nor less than none."""
        serial_s = min(max(2 / with_two - 1 / with_one, 0), 1 / with_one)
        return cls(1 / with_one - serial_s, serial_s)

    def rows_per_s(self, nodes: int) -> float:
        return 1 / (self.divided_s / nodes + self.serial_s)

    def nodes_for(self, rows_per_s: float) -> int | None:
        """None if no number of nodes is enough."""
        spare_s = 1 / rows_per_s - self.serial_s
        return max(1, math.ceil(self.divided_s / spare_s)) if spare_s > 0 else None


class Costs(NamedTuple):
    """Of the data nodes of one job, and of the other nodes' wait for them."""

    fixed: float
    autoscaling: float
    break_even_hours: float
    """Autoscaling is cheaper once the cluster is up for longer than this without loading."""


def costs(
    data_per_hour: float, rest_per_hour: float, loading_h: float, other_h: float, ramp_h: float, idle_h: float
) -> Costs:
    """A fixed group starts with the cluster. One that autoscales keeps the trainers waiting, and lingers when idle."""
    waiting = ramp_h * rest_per_hour
    return Costs(
        fixed=data_per_hour * (loading_h + other_h),
        autoscaling=data_per_hour * (loading_h + min(other_h, idle_h)) + waiting,
        break_even_hours=idle_h + waiting / data_per_hour if data_per_hour else math.inf,
    )
