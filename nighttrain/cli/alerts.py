"""`nighttrain alerts`: what is open, accepting a new level, and trying the detector on your own series."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from nighttrain.cli.history import history_in, name_the_damaged, settings_of
from nighttrain.cli.options import AsJson, Assignments, Config, request_of
from nighttrain.cli.output import echo

app = typer.Typer(help="List the open alerts; accept a new level; try the detector.")


@app.callback(invoke_without_command=True)
def alerts(
    context: typer.Context, as_json: AsJson = False, config: Config = None, assignments: Assignments = None
) -> None:
    context.obj = (config, assignments or [])
    if context.invoked_subcommand:
        return
    from nighttrain.configs.loader import scheduled_in_file
    from nighttrain.configs.preset import NIGHTLY
    from nighttrain.results.alerts.absences import overdue
    from nighttrain.results.alerts.accepting import open_alerts

    request = request_of(NIGHTLY, config, assignments)
    history = history_in(request.settings)
    found = open_alerts(history)
    scheduled = set(scheduled_in_file(request)) - {NIGHTLY}
    if request.settings.schedule.cron:
        scheduled.add(NIGHTLY)
    for name in sorted(scheduled):
        if late := overdue(history, name, datetime.now(UTC)):
            found.setdefault(name, []).append(late)
    name_the_damaged(history)
    if as_json:
        listed = [{"deployment": name, **one.model_dump(mode="json")} for name, its in found.items() for one in its]
        echo(json.dumps(listed, indent=2))
        return
    for name, its in found.items():
        echo(name)
        for alert in its:
            echo("\n    ".join([f"  {alert.text}", *alert.details()]))
    if not found:
        latest = next(history.records(history.runs()), None)
        said = latest.verdict.summary if latest and latest.verdict else "not judged"
        echo(f"No open alerts. The last run: {said}." if latest else f"No runs in {history.storage}.")


@app.command()
def accept(
    context: typer.Context,
    ids: Annotated[list[str] | None, typer.Argument(help="Default: every open alert.", show_default=False)] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Take an alert's new level as the normal one."""
    from nighttrain.results.alerts import accepting

    settings = settings_of(None, config or context.obj[0], context.obj[1] + (assignments or []))
    accepted = accepting.accept(history_in(settings), ids or [])
    echo("\n".join(f"Accepted {alert.id}: {alert.title}" for alert in accepted) or "No alert to accept.")


@app.command()
def backtest(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help='JSON Lines of {"values": [...], "better": "higher" or "lower"}.')],
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Print, for each series in a file, the nights on which the detector would have alerted."""
    from nighttrain.results.alerts.backtest import backtest as run_backtest

    settings = settings_of(None, config or context.obj[0], context.obj[1] + (assignments or []))
    for result in run_backtest(file, settings.alerts.min_change):
        echo(json.dumps(result))
