"""The state in which a deployment's run ends when it is not green."""

import logging
from typing import Any

from prefect import State, get_run_logger
from prefect.exceptions import CancelledRun, FailedRun
from prefect.states import Cancelled, Failed

from nighttrain.common.text import printable
from nighttrain.errors import NighttrainError
from nighttrain.flows.cancellation import CANCELLED
from nighttrain.flows.runs import RunFailed, RunRegressed


def failed(error: RunFailed | NighttrainError) -> State[Any]:
    if isinstance(error, NighttrainError):  # such as a mistyped setting, after which no summary is logged
        get_run_logger().error("The run could not start: %s", printable(str(error)))
    name = "Regressed" if isinstance(error, RunRegressed) else "Failed"
    return Failed(name=name, message=str(error), data=_without_traceback(error))


def not_green(name: str, message: str) -> State[Any]:
    return Failed(name=name, message=printable(message), data=_without_traceback(FailedRun(message)))


def skipped(reason: str) -> State[Any]:
    return Cancelled(name="Skipped", message=reason, data=_without_traceback(CancelledRun(reason)))


def cancelled(interruption: BaseException, is_in_terminal: bool) -> State[Any]:
    """Prefect would call Ctrl-C a crash. After a SIGTERM from a runner or worker, the state is theirs to set."""
    if not (is_in_terminal or isinstance(interruption, KeyboardInterrupt)):
        raise interruption
    return Cancelled(message=CANCELLED, data=_without_traceback(CancelledRun(CANCELLED)))


def _without_traceback(error: Exception) -> Exception:
    """Prefect raises a state's error and logs it as unexpected. Fifty lines of its own stack would bury the cause."""
    logging.getLogger("prefect.flow_runs").addFilter(lambda line: not (line.exc_info and line.exc_info[1] is error))
    return error
