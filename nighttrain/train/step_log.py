"""The loss and the duration of each step. A GPU is asked for them only now and then, since asking drains its queue."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from nighttrain.errors import CheckError

STEPS_BETWEEN_READS = 25
MOST_WARM_UP_STEPS = 50


class Step(NamedTuple):
    number: int
    loss: float
    seconds: float
    during_upload: bool


def warm_up_steps(steps: int) -> int:
    """A tenth, for kernels to be chosen and memory to be allocated. One step is always left to measure."""
    return min(math.ceil(steps / 10), MOST_WARM_UP_STEPS, steps - 1)


class StepLog:
    def __init__(self, device: torch.device, steps_done: int = 0) -> None:
        self._on_gpu, self._steps_done = device.type == "cuda", steps_done
        self._queued: list[tuple[torch.Tensor, Any, Any, bool]] = []
        self._averaged = 0
        self.steps: list[Step] = []
        """Those that have been read."""
        self.seconds = 0.0

    @property
    def last_loss_text(self) -> str:
        return f", loss {self.steps[-1].loss:.3f}" if self.steps else ""

    def take(self, step: Callable[[], torch.Tensor], during_upload: bool = False) -> None:
        """`step` returns its loss."""
        began, loss, ended = self._now(), step(), self._now()
        self._queued.append((loss, began, ended, during_upload))
        if not self._on_gpu or len(self._queued) >= STEPS_BETWEEN_READS:
            self.read()

    def read(self) -> None:
        """Waits for the queued steps, and raises CheckError for the first whose loss is not finite."""
        queued, self._queued = self._queued, []
        losses = torch.stack([loss for loss, *_ in queued]).tolist() if queued else []
        for loss, (_, began, ended, during_upload) in zip(losses, queued, strict=True):
            number = self._steps_done + len(self.steps) + 1
            if not math.isfinite(loss):
                raise CheckError(f"the loss is {loss} at step {number}. Lower train.learning_rate.")
            seconds = began.elapsed_time(ended) / 1000 if self._on_gpu else ended - began
            self.seconds += seconds
            self.steps.append(Step(number, loss, seconds, during_upload))

    def mean_loss(self) -> float:
        """Over the steps since this was last called."""
        self.read()
        recent, self._averaged = self.steps[self._averaged :], len(self.steps)
        return statistics.fmean(step.loss for step in recent)

    def _now(self) -> Any:
        """The host's clock would show only how long a step takes to queue."""
        if not self._on_gpu:
            return time.perf_counter()
        return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
