"""`nighttrain alerts`: what is open, accepting a new level, and trying the detector on your own series."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nighttrain.cli.history import history_in, name_the_damaged, settings_of
from nighttrain.cli.options import AsJson, Assignments, Config, request_of
from nighttrain.cli.output import echo
from nighttrain.common.text import one_line

if TYPE_CHECKING:
    from nighttrain.common.verdict import Alert
    from nighttrain.configs.model import RunSettings
    from nighttrain.results.history import History

app = typer.Typer(
    help="List the open alerts, or accept them.\n\n"
    "The list also shows scheduled runs that are overdue, and a latest run that failed or did not finish."
)


@app.callback(invoke_without_command=True)
def alerts(
    context: typer.Context, as_json: AsJson = False, config: Config = None, assignments: Assignments = None
) -> None:
    context.obj = (config, assignments or [])
    if context.invoked_subcommand:
        return
    from nighttrain.results.alerts.absences import overdue
    from nighttrain.results.alerts.open_alerts import open_alerts

    deployments = _deployments(config, assignments)
    histories = _histories(deployments)
    found: dict[str, list[Alert]] = {}
    for history in histories.values():
        for name, its in open_alerts(history).items():
            found.setdefault(name, []).extend(its)
        name_the_damaged(history)
    for name, settings in deployments.items():
        if settings.schedule.cron and (late := overdue(histories[settings.storage.uri], name, datetime.now(UTC))):
            found.setdefault(name, []).append(late)
    if as_json:
        listed = [{"deployment": name, **one.model_dump(mode="json")} for name, its in found.items() for one in its]
        echo(json.dumps(listed, indent=2))
        return
    for name, its in found.items():
        echo(name)
        for alert in its:
            echo("\n    ".join(map(one_line, [f"  {alert.text}", *alert.details()])))
    if not found:
        history = next(iter(histories.values()))
        latest = next(history.records(history.runs()), None)
        said = latest.verdict.summary if latest and latest.verdict else "not judged"
        echo(f"No open alerts. The last run: {said}." if latest else f"No runs in {history.storage}.")


@app.command()
def accept(
    context: typer.Context,
    ids: Annotated[
        list[str] | None,
        typer.Argument(help="The ids of the alerts. Without any, all open alerts.", show_default=False),
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Accept a regression as intended, so that its level becomes the new baseline.

    A broken limit cannot be accepted. Change `alerts.limits` instead.
    """
    from nighttrain.results.alerts import open_alerts

    deployments = _deployments(config or context.obj[0], context.obj[1] + (assignments or []))
    accepted = open_alerts.accept(list(_histories(deployments).values()), ids or [])
    echo(
        "\n".join(f"Accepted {alert.id}: {one_line(alert.title)}" for alert in accepted)
        or "There is no alert to accept."
    )


@app.command()
def backtest(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(help='A JSON Lines file, with lines such as `{"values": [9, 8], "better": "higher"}`.')
    ],
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Run the detector on series of your own, and print the nights on which it would have raised an alarm."""
    from nighttrain.results.alerts.backtest import backtest as run_backtest

    settings = settings_of(None, config or context.obj[0], context.obj[1] + (assignments or []))
    for result in run_backtest(file, settings.alerts.min_change):
        echo(json.dumps(result))


def _deployments(config: Path | None, assignments: list[str] | None) -> dict[str, "RunSettings"]:
    """The nightly, and each other that has a schedule or a storage of its own."""
    from nighttrain.configs.loader import sections_giving
    from nighttrain.configs.preset import NIGHTLY

    others = sections_giving(request_of(NIGHTLY, config), ["schedule.cron", "storage.uri"])
    return {name: settings_of(name, config, assignments) for name in [NIGHTLY, *others]}


def _histories(deployments: dict[str, "RunSettings"]) -> dict[str, "History"]:
    by_storage = {settings.storage.uri: settings for settings in deployments.values()}
    return {uri: history_in(settings) for uri, settings in by_storage.items()}
