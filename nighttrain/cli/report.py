"""`nighttrain report`: a run as one HTML file."""

from pathlib import Path
from typing import Annotated

import typer

from nighttrain.cli.history import history_in, name_the_damaged, settings_of
from nighttrain.cli.options import Assignments, Config
from nighttrain.cli.output import echo
from nighttrain.common.run_ids import short_id
from nighttrain.errors import InputError


def report(
    run: Annotated[str, typer.Argument(help="A run's id as history shows it, or latest, or previous.")] = "latest",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write. The default is `report-RUN.html`.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Write a run's report as one self-contained HTML file, and print its path."""
    from nighttrain.results.report import render_report

    history = history_in(settings_of(None, config, assignments))
    record = history.find(run)
    name_the_damaged(history)  # the latest run may be among them
    file = output or Path(f"report-{short_id(record.run_id)}.html")
    html = render_report(record, history.storage)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}. Name another file with --output.") from error
    echo(file.absolute())
