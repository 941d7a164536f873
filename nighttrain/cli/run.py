import contextlib
import signal
import sys

import typer

from nighttrain.cli.options import AsJson, Assignments, Config, Name, request_of

INTERRUPTED = 130


def run(name: Name, config: Config = None, assignments: Assignments = None, as_json: AsJson = False) -> None:
    """Run a deployment's flow here and now."""
    from nighttrain.cli.terminal import Terminal
    from nighttrain.configs.plan import make_plan
    from nighttrain.deployments.server import prefect_server
    from nighttrain.results.summary import summary_text, table_text

    request = request_of(name, config, assignments)
    plan = make_plan(request)  # bad input is refused now, and not after Prefect has started
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs deaf to it
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)

    with Terminal() as terminal, contextlib.redirect_stdout(sys.stderr):
        terminal.progress("prefect", None, "starting")
        with prefect_server():
            from nighttrain.deployments.here import run_here

            run_here(request, plan, terminal)

    if (record := terminal.record) is None:
        raise typer.Exit(INTERRUPTED)
    is_one_benchmark = len(record.stages) <= 2
    tables = [table_text(table) for stage in record.stages for table in stage.tables if is_one_benchmark]
    typer.echo("\n" + "\n\n".join([*tables, summary_text(record), f"Record: {terminal.record_file}"]), err=as_json)
    if as_json:
        typer.echo(record.model_dump_json(indent=2))
    raise typer.Exit({"completed": 0, "cancelled": INTERRUPTED}.get(record.status, 1))
