"""Runs a deployment's flow in this process, for a listener that shows it in place of Prefect's log."""

import contextlib
import functools
import logging
from collections.abc import Callable
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

import httpx
from prefect import flow
from prefect.events.worker import EventsWorker
from prefect.exceptions import CancelledRun, FailedRun, TerminationSignal
from prefect.logging.handlers import APILogWorker

from nighttrain.common.home import home
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import Plan
from nighttrain.configs.preset import COMPARISON
from nighttrain.configs.sides import AbPlan
from nighttrain.deployments.catalog import flow_of
from nighttrain.errors import InfrastructureError
from nighttrain.flows import RunFailed
from nighttrain.flows.comparison import run_comparison
from nighttrain.flows.graph import run_deployment
from nighttrain.flows.parameters import OPTIONS
from nighttrain.tasks.listener import Listener

FLUSH_TIMEOUT_S = 10


def run_here(request: Request, plan: Plan, listener: Listener) -> None:
    """The listener gets the record, however the run ends."""
    _run_as(plan.preset.name, request, {"rerun": plan.rerun}, lambda: run_deployment(request, plan, listener))


def compare_here(plan: AbPlan, listener: Listener) -> None:
    a, b = plan.result.a, plan.result.b
    sides = {"a": a.ref, "b": b.ref, "a_set": a.overrides, "b_set": b.overrides, "b_with": b.requirements}
    parameters = {"deployment": plan.result.name, **sides}
    _run_as(COMPARISON, plan.request, parameters, lambda: run_comparison(plan, listener))


def _run_as(deployment: str, request: Request, own: dict[str, Any], body: Callable[[], Any]) -> None:
    _send_console_log_to(home() / "logs" / "prefect.log")
    deployed, parameters = flow_of(deployment, request.settings_file, request.project)
    parameters |= {"overrides": request.without_secrets(), **own}
    if request.only and "only" in deployed.parameters.properties:
        parameters["only"] = list(request.only)

    @flow(**OPTIONS)
    @functools.wraps(deployed.fn)
    def planned(*_: object, **__: object) -> Any:
        """The UI shows the deployment's flow and parameters. The request has the secrets that those leave out."""
        return body()

    try:
        with contextlib.suppress(RunFailed, FailedRun, CancelledRun, KeyboardInterrupt, TerminationSignal):
            planned(**parameters)
    except httpx.HTTPError as error:
        raise InfrastructureError(f"the Prefect server does not answer: {error!r}") from error
    finally:
        # Logs and task states travel in the background, and would otherwise find the server gone.
        EventsWorker.drain_all(timeout=FLUSH_TIMEOUT_S)
        APILogWorker.drain_all(timeout=FLUSH_TIMEOUT_S)


def _send_console_log_to(file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    to_file = RotatingFileHandler(file, maxBytes=10 << 20, backupCount=1, encoding="utf-8")
    to_file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    loggers = [
        logging.root,
        *(one for one in logging.root.manager.loggerDict.values() if isinstance(one, logging.Logger)),
    ]
    for logger in loggers:
        logger.handlers = [to_file if handler.name == "console" else handler for handler in logger.handlers]
