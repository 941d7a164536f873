import contextlib
import signal
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from nighttrain.cli.options import AsJson, Assignments, Config, Junit, Name, Only, Rerun, Summary, request_of
from nighttrain.cli.output import echo
from nighttrain.errors import NighttrainError

if TYPE_CHECKING:
    from nighttrain.cli.terminal import Terminal
    from nighttrain.record import RunRecord

REGRESSED = 3
INTERRUPTED = 130


def run(
    name: Name,
    config: Config = None,
    assignments: Assignments = None,
    only: Only = None,
    rerun: Rerun = None,
    fail_on_regression: Annotated[
        bool, typer.Option(help="Whether an open regression or broken limit makes the exit status 3.")
    ] = True,
    history: Annotated[
        bool, typer.Option(help="Whether the run joins the history, which judges later runs, and sends notifications.")
    ] = True,
    junit: Junit = None,
    summary: Summary = None,
    as_json: AsJson = False,
) -> None:
    """Run a deployment now, and print a summary of its results.

    The exit status is 0 if the run passed, 1 if it failed, 2 for bad input, and 3 for a regression or a broken limit.
    """
    from nighttrain.cli.ci_files import CiFiles
    from nighttrain.configs.loader import UNLISTED
    from nighttrain.configs.plan import make_plan
    from nighttrain.results.junit import cases_of_run
    from nighttrain.results.report import render_markdown
    from nighttrain.results.summary import summary_text, table_text

    files = CiFiles(name, junit, summary)
    with files.until_finished():
        request = replace(
            request_of(name, config, assignments, only, rerun), results_folder="" if history else UNLISTED
        )
        plan = make_plan(request)  # bad input is refused now, and not after Prefect has started
        with in_a_flow() as terminal:
            from nighttrain.deployments.here import run_here

            try:
                run_here(request, plan, terminal)
            except NighttrainError as error:
                if terminal.record is None:
                    raise
                terminal.say(f"Warning: {error}")

    if (record := terminal.record) is None:
        raise typer.Exit(INTERRUPTED)
    is_one_benchmark = len(record.stages) <= 2
    tables = [table_text(table) for stage in record.stages for table in stage.tables if is_one_benchmark]
    echo("\n" + "\n\n".join([*tables, summary_text(record), "\n".join(terminal.links)]), err=as_json)
    if as_json:
        echo(record.model_dump_json(indent=2))
    storage = request.settings.storage.location
    files.write(cases_of_run(record, fail_on_regression), lambda: render_markdown(record, storage))
    raise typer.Exit(_exit_status(record, fail_on_regression))


@contextlib.contextmanager
def in_a_flow() -> Iterator["Terminal"]:
    """With a Prefect server, and with every signal that ends a process taken for Ctrl-C."""
    from nighttrain.cli.terminal import Terminal
    from nighttrain.deployments.server import prefect_server

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs deaf to it
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    with Terminal() as terminal, contextlib.redirect_stdout(sys.stderr):
        terminal.progress("prefect", None, "starting")
        with prefect_server():
            yield terminal


def _exit_status(record: "RunRecord", fail_on_regression: bool) -> int:
    if record.status == "cancelled":
        return INTERRUPTED
    if record.status != "completed":
        return 2 if record.failure and record.failure.kind == "input" else 1
    return REGRESSED if record.regressed and fail_on_regression else 0
