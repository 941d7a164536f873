"""What the loop needs of its data."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch

from nighttrain.train.feeds.row_audit import RowAudit


class Rows(NamedTuple):
    """A rank's rows of one step."""

    inputs: torch.Tensor
    targets: torch.Tensor
    weight: float
    """Their share of the step's rows, times the number of ranks."""


class Feed(Protocol):
    steps_per_epoch: int
    audit: RowAudit

    def steps(self, done: int, until: int) -> Iterator[Rows]:
        """For each step after `done`, up to and including `until`. Every rank calls this together."""
