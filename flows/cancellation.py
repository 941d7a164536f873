"""Ends an interrupted flow run as Cancelled. Left to itself, Prefect logs it as Running, or calls Ctrl-C a crash."""

import contextlib
from typing import Any
from uuid import UUID

import httpx
from prefect import State, get_client
from prefect.runtime import flow_run
from prefect.states import Cancelled


def cancelled(interruption: BaseException, is_in_terminal: bool) -> State[Any]:
    """Raises it again if nobody asked to cancel: a worker also sends SIGTERM to reschedule or suspend a run."""
    if is_in_terminal or isinstance(interruption, KeyboardInterrupt) or _was_asked():
        return Cancelled(message="The run was cancelled. The stages that it finished are in its record.")
    raise interruption


def _was_asked() -> bool:
    with contextlib.suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        state = client.read_flow_run(UUID(flow_run.get_id())).state
        return state is not None and (state.is_cancelling() or state.is_cancelled())
    return False
