"""What Prefect's engine believes about a run that was cancelled in the UI."""

import contextlib

import httpx
from prefect import get_client
from prefect.context import FlowRunContext
from prefect.states import Cancelled

CANCELLED = "The run was cancelled. The stages that it finished are in its record."


def tell_engine_if_cancelled() -> None:
    """The engine logs its own copy of the state, and would end with "Finished in state Running()".

    The state on the server is left to the runner, which sets it once this process has ended. If we set it sooner,
    the runner would cancel a Retry that was clicked in between.
    """
    if (context := FlowRunContext.get()) is None or context.flow_run is None:
        return
    with contextlib.suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        state = client.read_flow_run(context.flow_run.id).state
        if state and (state.is_cancelling() or state.is_cancelled()):
            context.flow_run.state = Cancelled(message=CANCELLED)
