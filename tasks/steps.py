"""How every step is run: by a deadline, and again only after an infrastructure failure."""

import time
from typing import Any, TypeVar

from prefect import Task, allow_failure
from prefect.client.schemas.objects import State

from nighttrain.record import Failure

T = TypeVar("T")

RETRY_DELAY_S = 2
# A step keeps its own deadline, and can say where it was. Prefect's, a little later, is for a call that blocks.
BACKSTOP_S = 45


class StageFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.kind} failure: {failure.message}")
        self.failure = failure


def failure_in(state: State[Any]) -> Failure:
    error = state.data if isinstance(state.data, BaseException) else state.result(raise_on_failure=False)
    if isinstance(error, StageFailed):
        return error.failure
    if isinstance(error, TimeoutError):
        return Failure(kind="infrastructure", message="it missed its deadline, in a call that did not return")
    return Failure.of(error, "infrastructure" if isinstance(error, OSError) else "check")


def run_step(
    task: Task[[T], Any], argument: T, *, deadline_s: float, retries: int, after: State[Any] | None
) -> State[Any]:
    """The deadline covers all tries. The step follows `after` in the graph, whether that passed or not."""
    give_up_at = time.monotonic() + deadline_s - RETRY_DELAY_S

    def is_worth_retrying(_: object, __: object, state: State[Any]) -> bool:
        return failure_in(state).kind == "infrastructure" and time.monotonic() < give_up_at

    configured: Any = task.with_options(
        timeout_seconds=deadline_s + BACKSTOP_S,
        retries=retries,
        retry_delay_seconds=RETRY_DELAY_S,
        retry_condition_fn=is_worth_retrying,
    )
    state: State[Any] = configured(argument, return_state=True, wait_for=[allow_failure(after)] if after else None)
    return state
