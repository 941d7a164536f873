"""The state in which a deployment's run ends when it is not green."""

import contextlib
import logging
from typing import Any
from uuid import UUID

import httpx
from prefect import State, get_client, get_run_logger
from prefect.exceptions import CancelledRun
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed

from nighttrain.common.text import printable
from nighttrain.errors import NighttrainError
from nighttrain.flows.runs import RunFailed, RunRegressed


def failed(error: RunFailed | NighttrainError) -> State[Any]:
    if isinstance(error, NighttrainError):  # such as a mistyped setting, after which no summary is logged
        get_run_logger().error("The run could not start: %s", printable(str(error)))
    name = "Regressed" if isinstance(error, RunRegressed) else "Failed"
    return Failed(name=name, message=str(error), data=_without_traceback(error))


def skipped(reason: str) -> State[Any]:
    return Cancelled(name="Skipped", message=reason, data=_without_traceback(CancelledRun(reason)))


def cancelled(interruption: BaseException, is_in_terminal: bool) -> State[Any]:
    """Left to itself, Prefect logs a cancelled run as Running, and calls Ctrl-C a crash.

    The interruption goes on if nobody asked to cancel: a worker also sends SIGTERM to reschedule or suspend a run.
    """
    if not (is_in_terminal or isinstance(interruption, KeyboardInterrupt) or _was_asked_to_cancel()):
        raise interruption
    message = "The run was cancelled. The stages that it finished are in its record."
    return Cancelled(message=message, data=_without_traceback(CancelledRun(message)))


def _was_asked_to_cancel() -> bool:
    with contextlib.suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        state = client.read_flow_run(UUID(flow_run.get_id())).state
        return state is not None and (state.is_cancelling() or state.is_cancelled())
    return False


def _without_traceback(error: Exception) -> Exception:
    """Prefect raises a state's error and logs it as unexpected. Fifty lines of its own stack would bury the cause."""
    logging.getLogger("prefect.flow_runs").addFilter(lambda line: not (line.exc_info and line.exc_info[1] is error))
    return error
