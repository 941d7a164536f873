"""`nighttrain data`: look at a data set before a run does."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nighttrain.cli.options import AsJson
from nighttrain.cli.output import echo
from nighttrain.common.text import count, one_line
from nighttrain.errors import InputError

if TYPE_CHECKING:
    from rich.progress import Progress

    from nighttrain.ingest.sources import Catalog, DataSettings

app = typer.Typer(help="Inspect a data set of images or text.", no_args_is_help=True)

_SHOWN = 20


@app.callback()
def _group() -> None:
    """Keeps `show` a subcommand: Typer folds a lone command into its parent."""


@app.command()
def show(
    path: Annotated[str, typer.Argument(help="A folder, a file, a pattern or an `s3://` prefix.", show_default=False)],
    as_json: AsJson = False,
    endpoint: Annotated[str | None, typer.Option(help="The URL of an S3-compatible server, such as MinIO.")] = None,
    layout: Annotated[str | None, typer.Option(help="One of `folders`, `parquet`, `table`, `webdataset`.")] = None,
    class_depth: Annotated[int | None, typer.Option(help="How many folder levels make up a class name.")] = None,
    image_column: Annotated[str | None, typer.Option(help="The column that holds the images or paths.")] = None,
    label_column: Annotated[str | None, typer.Option(help="The column that holds the labels.")] = None,
    split_column: Annotated[str | None, typer.Option(help="The column that holds the splits.")] = None,
    max_pixels: Annotated[int | None, typer.Option(help="Count images with more pixels as unreadable.")] = None,
    as_text: Annotated[bool, typer.Option("--text", help="Read it as text, even if it holds images.")] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Give any data setting, as in `data.val=val.csv`."),
    ] = None,
) -> None:
    """Read all of a data set. Show its splits, its classes or tokens, and each unreadable image or line of text.

    The layout and the columns are detected, unless an option states them.
    """
    settings = _settings(
        assignments or [],
        path=path,
        endpoint=endpoint,
        layout=layout,
        class_depth=class_depth,
        image_column=image_column,
        label_column=label_column,
        split_column=split_column,
        max_pixels=max_pixels,
    )
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from nighttrain.ingest.sources import scan
    from nighttrain.ingest.sources.holdout import overlaps
    from nighttrain.ingest.text.corpus import is_text

    stderr = Console(stderr=True)
    try:
        with stderr.status("Listing"):
            catalog = None if as_text or settings.text_column or settings.tokenizer else scan(settings)
    except InputError:
        if not is_text(settings):
            raise
        catalog = None
    if catalog is None:
        _show_text(settings, as_json)
        return
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=stderr) as progress:
        splits = {split: _read_split(catalog, split, settings.max_pixels, progress) for split in catalog.splits}
    about = catalog.describe()
    summary = {key: about[key] for key in ("path", "layout", "classes", "notes", "fingerprint")} | {"splits": splits}
    summary["notes"] = catalog.notes + [
        f"The train and {split} splits share {shared.sum():,} images, of the {len(shared):,} in {split}."
        for split, shared in overlaps(catalog.source, catalog.splits).items()
    ]
    if as_json:
        echo(json.dumps(summary, indent=2))
    else:
        _print(summary)


def _settings(assignments: list[str], **options: Any) -> "DataSettings":
    from pydantic import ValidationError

    from nighttrain.configs.loader import parse_assignments
    from nighttrain.ingest.sources.settings import DataSettings

    stated = {key.removeprefix("data."): value for key, value in parse_assignments(assignments).items()}
    try:
        return DataSettings(**{name: value for name, value in options.items() if value is not None} | stated)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        option = "PATH" if name == "path" else f"--{name.replace('_', '-')}"
        if name in stated:
            option = f"--set data.{name}"
        raise InputError(f"{option} {problem['input']!r}: {problem['msg'].removeprefix('Value error, ')}") from error


def _read_split(catalog: "Catalog", split: str, max_pixels: int, progress: "Progress") -> dict[str, Any]:
    from nighttrain.ingest.survey import problems

    rows = catalog.splits[split]
    labels = rows["label"].to_pylist()
    readable: Counter[int] = Counter()
    unreadable: list[tuple[str, str]] = []
    checked = progress.track(problems(catalog.source, rows, max_pixels), total=rows.num_rows, description=split)
    for position, problem in enumerate(checked):
        if problem is None:
            readable[labels[position]] += 1
        else:
            unreadable.append((catalog.source.name(rows.slice(position, 1).to_pylist()[0]), problem))
    return {
        "rows": readable.total(),
        "unreadable": [name for name, _ in unreadable],
        "reasons": dict(unreadable),
        "rows_by_class": {name: readable[label] for label, name in enumerate(catalog.classes)},
    }


def _show_text(settings: "DataSettings", as_json: bool) -> None:
    from rich.console import Console
    from rich.progress import track

    from nighttrain.cluster.requirements import require_extra
    from nighttrain.ingest.text.corpus import list_text
    from nighttrain.ingest.text.survey import survey

    if settings.tokenizer:
        require_extra("text", ["tokenizers"], "data.tokenizer")
    corpus = list_text(settings)
    summary = survey(corpus, settings, track(corpus.files, "files", console=Console(stderr=True)))
    lines = [
        f"{corpus.path}: text in {count(len(corpus.files), 'file')}, tokenizer {summary['tokenizer']}",
        *(
            f"  {split}: {count(its['documents'], 'document')}, {count(its['tokens'], 'token')}"
            for split, its in summary["splits"].items()
        ),
        f"  {summary['bad_lines']:,} of {count(summary['lines'], 'line')} cannot be read",
        *summary["notes"],
        *(f"Unreadable: {place}: {reason}" for place, reason in summary["reasons"].items()),
    ]
    echo(json.dumps(summary, indent=2) if as_json else "\n".join(map(one_line, lines)))


def _print(summary: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    # Names are the user's: brackets and colons in them are neither markup nor emoji.
    console = Console(markup=False, emoji=False, highlight=False)
    classes, splits = summary["classes"], summary["splits"]
    console.print(
        f"{one_line(summary['path'])}: layout {summary['layout']}, {count(len(classes), 'class')}", soft_wrap=True
    )

    table = Table()
    table.add_column("class", overflow="fold")
    for split in splits:
        table.add_column(split, justify="right")
    for name in classes[:_SHOWN]:
        table.add_row(one_line(name), *(f"{split['rows_by_class'][name]:,}" for split in splits.values()))
    if len(classes) > _SHOWN:
        table.add_row(f"and {len(classes) - _SHOWN:,} more (see --json)")
    table.add_section()
    table.add_row("readable rows", *(f"{split['rows']:,}" for split in splits.values()), style="bold")
    table.add_row("unreadable", *(f"{len(split['unreadable']):,}" for split in splits.values()))
    console.print(table)

    for note in summary["notes"]:
        console.print(one_line(note), soft_wrap=True)
    for split, found in splits.items():
        for name, reason in found["reasons"].items():
            console.print(one_line(f"Unreadable in {split}: {name}: {reason}"), soft_wrap=True)
