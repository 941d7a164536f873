"""`nighttrain compare`: two runs side by side."""

from typing import TYPE_CHECKING, Annotated

import typer

from nighttrain.cli.history import history_in, name_the_damaged, settings_of
from nighttrain.cli.options import AsJson, Assignments, Config
from nighttrain.cli.output import echo
from nighttrain.common.text import count, one_line

if TYPE_CHECKING:
    from nighttrain.results.compare import Change

RUN_HELP = "A run id from `nighttrain history`, or `latest` or `previous`."
MOST_UNMATCHED_NAMED = 3


def compare(
    a: Annotated[str, typer.Argument(help=RUN_HELP)] = "previous",
    b: Annotated[str, typer.Argument(help=RUN_HELP)] = "latest",
    everything: Annotated[bool, typer.Option("--all", help="Also show the p2p series that did not change.")] = False,
    as_json: AsJson = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Compare two runs, metric by metric.

    Each change comes with a 95% confidence interval. Differences in software, settings and hardware are listed too.
    """
    from nighttrain.common.text import aligned
    from nighttrain.results import compare as comparing

    settings = settings_of(None, config, assignments)
    history = history_in(settings)
    comparison = comparing.compare(history.find(a), history.find(b), settings.alerts.min_change)
    name_the_damaged(history)
    if as_json:
        echo(comparison.model_dump_json(indent=2))
        return
    shown = [
        one for one in comparison.changes if everything or one.outcome in ("better", "worse") or not one.is_of_a_link
    ]
    differs = "; ".join(map(str, comparison.differences)) or "nothing else that is recorded"
    lines = [f"A: {comparison.a}", f"B: {comparison.b}", *comparison.warnings, f"Differs: {differs}", ""]
    if comparison.changes:
        heading = ["series", "A", "B", "unit", "change", f"{comparing.CONFIDENCE:.0%} interval", ""]
        lines += aligned([heading, *map(_row, shown)], right=(1, 2, 4, 5)).split("\n")
    hidden = len(comparison.changes) - len(shown)
    lines.append(f"{count(hidden, 'more series')} without a clear change; --all shows them." if hidden else "")
    for side, keys in (("A", comparison.only_in_a), ("B", comparison.only_in_b)):
        if keys:
            more = f" and {len(keys) - MOST_UNMATCHED_NAMED} more" if len(keys) > MOST_UNMATCHED_NAMED else ""
            lines.append(f"Only in {side}: {', '.join(keys[:MOST_UNMATCHED_NAMED])}{more}")
    if comparison.changes:
        lines.append("The intervals cover only the noise within each run. Figures vary more than that between runs.")
    echo("\n".join(map(one_line, lines)))


def _row(one: "Change") -> list[str]:
    from nighttrain.results.wording import figure

    change = "" if one.change is None else f"{one.change:+.1%}"
    interval = "" if one.interval is None else f"{one.interval[0]:+.1%} to {one.interval[1]:+.1%}"
    return [one.series, figure(one.a), figure(one.b), one.unit, change, interval, one.outcome]
