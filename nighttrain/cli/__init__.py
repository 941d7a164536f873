"""The command line. Each verb imports what it needs when it runs, so that help and refusals come at once."""

import io
import sys
from typing import Annotated

import typer

from nighttrain.cli import (
    ab,
    alerts,
    check,
    cluster,
    compare,
    data,
    deploy,
    export,
    history,
    init,
    report,
    run,
    serve,
    weights,
)
from nighttrain.cli.output import echo
from nighttrain.errors import InputError, NighttrainError

app = typer.Typer(
    help="Run your training stack every night, and learn whether it still works, how fast it is, and what changed.\n\n"
    "To begin, run `nighttrain init`, and then `nighttrain check nightly`.",
    rich_markup_mode="markdown",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for verb in (run.run, check.check, serve.serve, serve.env, deploy.deploy, init.init, init.schema):
    app.command()(verb)
for verb in (history.history, compare.compare, report.report, export.export):
    app.command()(verb)
app.command(cls=ab.BisectCommand)(ab.ab)
app.command()(weights.weights)
app.add_typer(alerts.app, name="alerts")
app.add_typer(cluster.app, name="cluster")
app.add_typer(data.app, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        echo(f"nighttrain {version('nighttrain')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # not every terminal can show every file name
    try:
        app(prog_name="nighttrain")
    except NighttrainError as error:
        echo(f"nighttrain: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:  # such as a disk that filled up after the check
        echo(f"nighttrain: {error}", err=True)
        sys.exit(1)
