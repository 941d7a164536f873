"""Goodput: the share of a training's wall clock that went into steps which counted, and where the rest went."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from nighttrain.cluster.spec import StageContext
from nighttrain.record import Metric, Table
from nighttrain.train.checkpoints.manifest import TimeSpent


class Stopwatch:
    """Of the loop. It carries on from what the tries before this one had spent up to the checkpoint that it resumes."""

    def __init__(self, context: StageContext, resumed: TimeSpent | None) -> None:
        """Start it when the first batch has arrived."""
        self.began_at, self._began = time.time(), time.perf_counter()
        self._before = TimeSpent(attempt=context.attempt)
        if not context.is_retry:
            self._before.start_up = self.began_at - context.began_at
        elif resumed and resumed.attempt == context.attempt:
            self._before = resumed
        self._checkpoints_s = 0.0

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._checkpoints_s += time.perf_counter() - began

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def spent(self, steps_s: float) -> TimeSpent:
        """`steps_s` is by the device's clock. Whenever the device had no step to work on, it waited for data."""
        before = self._before
        return TimeSpent(
            attempt=before.attempt,
            start_up=before.start_up,
            training=before.training + steps_s,
            checkpoints=before.checkpoints + self._checkpoints_s,
            data_wait=before.data_wait + max(0, self.seconds - steps_s - self._checkpoints_s),
        )


def account(context: StageContext, spent: TimeSpent, final_wait_s: float) -> dict[str, float]:
    """Seconds by cause, up to now. Recovery is all that failures cost: lost steps, new nodes, and starting again."""
    seconds = {
        "training": spent.training,
        "start-up": spent.start_up,
        "data wait": spent.data_wait,
        "checkpoints": spent.checkpoints + final_wait_s,
    }
    rest = time.time() - context.began_at - sum(seconds.values())
    return seconds | {"recovery": max(0, rest) if context.is_retry else 0}


def goodput_metrics(seconds: dict[str, float], labels: dict[str, str | int]) -> list[Metric]:
    share = seconds["training"] / sum(seconds.values())
    return [
        Metric(name="train.goodput", value=share, unit="ratio", better="higher", labels=labels, role="detail"),
        *(
            Metric(name="train.lost_s", value=lost, unit="s", better="lower", labels=labels | {"to": to}, role="detail")
            for to, lost in seconds.items()
            if to != "training"
        ),
    ]


def goodput_table(seconds: dict[str, float], variant: str) -> Table:
    total = sum(seconds.values())
    rows = [[cause, f"{its:,.1f}", f"{its / total:.1%}"] for cause, its in (seconds | {"wall clock": total}).items()]
    return Table(title=f"Goodput of {variant}" if variant else "Goodput", columns=["time", "s", "share"], rows=rows)
