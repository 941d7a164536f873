"""`nighttrain export`: the history as a table."""

import io
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from nighttrain.cli.history import full_name, history_in, name_the_damaged, settings_of
from nighttrain.cli.options import Assignments, Config
from nighttrain.cli.output import echo
from nighttrain.errors import InputError


class Format(StrEnum):
    csv = "csv"
    parquet = "parquet"


def export(
    file: Annotated[
        Path | None, typer.Argument(help="The file to write. Without one, CSV goes to stdout.", show_default=False)
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="`csv` or `parquet`, if the file's extension does not say which.")
    ] = None,
    name: Annotated[str | None, typer.Option("--deployment", help="Export only this deployment's runs.")] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Write every metric of every run, oldest first, as CSV or Parquet."""
    from nighttrain.common.text import count
    from nighttrain.results import export as exporting
    from nighttrain.results.digest import digests

    ending = format or (file.suffix.lower().removeprefix(".") if file else "csv")
    if ending not in tuple(Format):
        raise InputError(f"{file} ends in neither .csv nor .parquet. Use one of those extensions, or pass --format.")
    if ending == "parquet" and not file:
        raise InputError("Parquet cannot be written to stdout. Name a file, as in: nighttrain export history.parquet")
    history = history_in(settings_of(name, config, assignments))
    runs = digests(history, history.runs(full_name(name, history))[::-1])
    if file:
        rows = exporting.export_to_file(runs, file, "csv" if ending == "csv" else "parquet")
        echo(f"Wrote {count(rows, 'row')} to {file}.")
    elif sys.stdout.isatty():  # a file or a pipe gets the text as it is
        table = io.BytesIO()
        exporting.export(runs, table, "csv")
        echo(table.getvalue().decode().removesuffix("\n"))
    else:
        exporting.export(runs, sys.stdout.buffer, "csv")
    name_the_damaged(history)
