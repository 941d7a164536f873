"""`nighttrain report`: a run as one HTML or Markdown file."""

from pathlib import Path
from typing import Annotated

import typer

from nighttrain.cli.history import history_in, name_the_damaged, settings_of
from nighttrain.cli.options import Assignments, Config
from nighttrain.cli.output import echo
from nighttrain.common.run_ids import short_id
from nighttrain.errors import InputError

HTML = ("", ".html", ".htm")
MARKDOWN = (".md", ".markdown")


def report(
    run: Annotated[
        str, typer.Argument(help="A run id from `nighttrain history`, or `latest` or `previous`.")
    ] = "latest",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="An `.html` or `.md` file to write. The default is `report-RUN.html`.",
        ),
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Write a run's report as one self-contained HTML page or as Markdown, and print the file's path."""
    from nighttrain.results.report import render_markdown, render_report

    ending = output.suffix.lower() if output else ""
    if ending not in (*HTML, *MARKDOWN):
        raise InputError(f"cannot tell which format {output} should have. End its name in .html or .md.")
    history = history_in(settings_of(None, config, assignments))
    record = history.find(run)
    name_the_damaged(history)  # the latest run may be among them
    file = output or Path(f"report-{short_id(record.run_id)}.html")
    if ending in MARKDOWN:
        text = render_markdown(record, history.storage)
    else:
        text = render_report(record, history.storage, lambda one: None if one.is_s3 else Path(one.path).as_uri())
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}. Name another file with --output.") from error
    echo(file.absolute())
