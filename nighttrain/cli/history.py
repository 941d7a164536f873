"""`nighttrain history`: the runs in storage, or one metric over the nights."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nighttrain.cli.options import AsJson, Assignments, Config, request_of
from nighttrain.cli.output import echo
from nighttrain.common.run_ids import short_id
from nighttrain.common.text import did_you_mean
from nighttrain.errors import InputError

if TYPE_CHECKING:
    from nighttrain.configs.model import RunSettings
    from nighttrain.results.history import History

RUNS_ON_A_SCREEN = 20
SPARKS = "▁▂▃▄▅▆▇█"

Deployment = Annotated[
    str | None, typer.Argument(help="Show only this deployment, or this name given to `open_run`.", show_default=False)
]


def settings_of(name: str | None, config: Path | None, assignments: list[str] | None) -> "RunSettings":
    """Of a deployment, or of a flow of the user's, which may have any name."""
    return replace(request_of(name or "nightly", config, assignments), own_stages=()).settings


def history_in(settings: "RunSettings") -> "History":
    """Only the default storage may be empty: a share that is not mounted looks just the same."""
    from nighttrain.configs.loader import default_storage
    from nighttrain.results.history import History

    stored = History(settings.storage.location)
    if not stored.runs() and not stored.damaged and settings.storage.uri != default_storage(settings.project.name):
        raise InputError(f"storage.uri: {stored.storage} holds no runs. Check that the path is right and mounted.")
    return stored


def full_name(name: str | None, stored: "History") -> str | None:
    """A name that is no deployment's must have runs, or it is taken for a slip."""
    from nighttrain.configs.preset import SHORT_NAMES, presets

    if name is None:
        return None
    known = sorted({*presets(), *(run.name for run in stored.runs())})
    if (full := SHORT_NAMES.get(name, name)) not in known:
        hint = did_you_mean(name, [*known, *SHORT_NAMES])
        raise InputError(f"No deployment or stored run is called {name}.{hint} The names are {', '.join(known)}.")
    return full


def name_the_damaged(history: "History") -> None:
    for warning in history.warnings():
        echo(warning, err=True)


def history(
    name: Deployment = None,
    last: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many runs to show. The default is 20, or all with `--json`."),
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Show the trend of each series whose name contains this text.")
    ] = None,
    as_json: AsJson = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """List past runs with their verdicts, newest first, or show how a metric has changed."""
    stored = history_in(settings_of(name, config, assignments))
    name = full_name(name, stored)
    if last is None and not as_json:
        last = RUNS_ON_A_SCREEN
    if metric is None:
        _show_runs(stored, name, last, as_json)
    else:
        _show_series(stored, name, metric, last, as_json)
    name_the_damaged(stored)


def _show_runs(stored: "History", name: str | None, last: int | None, as_json: bool) -> None:
    from nighttrain.common.text import aligned
    from nighttrain.results.digest import digests
    from nighttrain.results.summary import duration

    runs = stored.runs(name)
    shown = list(digests(stored, runs[:last]))
    if as_json:
        echo("[" + ",\n".join(run.model_dump_json(exclude={"alerts"}) for run in shown) + "]")
        return
    rows = [
        [
            short_id(run.run_id),
            f"{run.started_at:%Y-%m-%d %H:%M}",
            f"{run.name} (emulated)" if run.emulated else run.name,
            run.outcome,
            duration(run.seconds) if run.seconds else "",
            run.verdict or "",
        ]
        for run in shown
    ]
    heading = ["run", "started (UTC)", "deployment", "status", "took", "verdict"]
    echo(aligned([heading, *rows], right=(4,)) if rows else f"No runs in {stored.storage}.")
    if last and len(runs) > last:
        echo(f"The last {last:,} of {len(runs):,} runs; --last shows more.")


def _show_series(stored: "History", name: str | None, wanted: str, last: int | None, as_json: bool) -> None:
    from nighttrain.common.text import aligned
    from nighttrain.results.series import key_of
    from nighttrain.results.trends import trends_in
    from nighttrain.results.wording import figure, percent

    for record in stored.records(stored.runs(name)[: 5 * RUNS_ON_A_SCREEN]):
        if any(wanted in key_of(m) for stage in record.stages if stage.status == "completed" for m in stage.metrics):
            break
    else:
        raise InputError(f"No recent run has a metric with {wanted!r} in its name. Try rows_per_s or latency_us.")
    found = [trend for trend in trends_in(stored, record) if wanted in trend.series.key]
    if as_json:
        echo(json.dumps([asdict(trend) for trend in found], default=lambda moment: moment.isoformat()))
        return
    rows = [
        [
            trend.series.key,
            figure(trend.points[-1].value, trend.series.unit),
            _sparkline([point.value for point in (trend.points[-last:] if last else trend.points)]),
            "–" if trend.detectable is None else percent(trend.detectable),
        ]
        for trend in found
    ]
    echo(f"{record.name}, up to run {short_id(record.run_id)}")
    echo(aligned([["series", "latest", "nights", "detectable"], *rows], right=(1, 3)))


def _sparkline(values: list[float]) -> str:
    low, span = min(values), (max(values) - min(values)) or math.inf
    return "".join(SPARKS[round((value - low) / span * (len(SPARKS) - 1))] for value in values)
