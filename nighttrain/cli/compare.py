"""`nighttrain compare`: two runs side by side."""

from typing import Annotated

import typer

from nighttrain.cli.history import columns, history_in, name_the_damaged, settings_of
from nighttrain.cli.options import AsJson, Assignments, Config
from nighttrain.cli.output import echo

RUN_HELP = "A run's id as history shows it, or latest, or previous."
MOST_UNMATCHED_NAMED = 3


def compare(
    a: Annotated[str, typer.Argument(help=RUN_HELP)] = "previous",
    b: Annotated[str, typer.Argument(help=RUN_HELP)] = "latest",
    everything: Annotated[bool, typer.Option("--all", help="Show the p2p points that did not change too.")] = False,
    as_json: AsJson = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Compare two runs: each metric's change with its uncertainty, and what differs between them."""
    from nighttrain.results import compare as comparing

    settings = settings_of(None, config, assignments)
    history = history_in(settings)
    comparison = comparing.compare(history.find(a), history.find(b), settings.alerts.min_change)
    name_the_damaged(history)
    if as_json:
        echo(comparison.model_dump_json(indent=2))
        return
    table, rest = comparing.comparison_table(comparison, everything)
    lines = [table.title, *comparison.warnings]
    lines.append(f"Differs: {'; '.join(map(str, comparison.differences)) or 'nothing else that is recorded'}")
    lines += ["", columns([table.columns, *table.rows], right=(1, 2, 4, 5)) if comparison.changes else "", rest]
    for side, keys in (("A", comparison.only_in_a), ("B", comparison.only_in_b)):
        if keys:
            more = f" and {len(keys) - MOST_UNMATCHED_NAMED} more" if len(keys) > MOST_UNMATCHED_NAMED else ""
            lines.append(f"Only in {side}: {', '.join(keys[:MOST_UNMATCHED_NAMED])}{more}")
    if comparison.changes:
        lines.append("Intervals come from the samples within each run. From one run to the next, figures vary more.")
    echo("\n".join(lines).replace("\n\n\n", "\n\n"))
