"""Runs a deployment's flow in this process, for a listener that shows it in place of Prefect's log."""

import contextlib
import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

import httpx
from prefect.events.worker import EventsWorker
from prefect.exceptions import TerminationSignal
from prefect.logging.handlers import APILogWorker

from nighttrain.configs.loader import Request
from nighttrain.configs.plan import Plan
from nighttrain.deployments.catalog import flow_of
from nighttrain.errors import InfrastructureError
from nighttrain.home import home
from nighttrain.tasks.lifecycle import already_checked
from nighttrain.tasks.listener import Listener, listener
from nighttrain.tasks.steps import RunFailed

FLUSH_TIMEOUT_S = 10


def run_here(request: Request, plan: Plan, watching: Listener) -> None:
    """The listener gets the record, however the run ends."""
    _send_console_log_to(home() / "logs" / "prefect.log")
    already_checked.set((request, plan))
    listener.set(watching)
    flow, parameters = flow_of(plan.preset.name, request.settings_file, request.project)
    parameters |= {"overrides": request.without_secrets(), "rerun": plan.rerun}
    parameters |= {"only": list(request.only)} if request.only and "only" in flow.parameters.properties else {}
    try:
        with contextlib.suppress(RunFailed, KeyboardInterrupt, TerminationSignal):
            flow(**parameters)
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
