"""The arguments that several verbs take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from nighttrain.configs.loader import Request

Name = Annotated[str, typer.Argument(help="A deployment, such as nightly or ingest/fixed.", show_default=False)]
Config = Annotated[Path | None, typer.Option(help="The settings file. Default: nighttrain.yaml, if it is here.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as train.epochs=5. Repeatable.")
]
Only = Annotated[list[str] | None, typer.Option(metavar="STAGE", help="Run only this stage. Repeatable.")]
Rerun = Annotated[
    str | None, typer.Option(metavar="RUN", help="Continue this run: its passed stages are not run again.")
]
TakeOver = Annotated[
    bool, typer.Option("--take-over", help="Replace deployments of the same names that another project registered.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]


def request_of(
    name: str,
    config: Path | None,
    assignments: list[str] | None = None,
    only: list[str] | None = None,
    rerun: str | None = None,
) -> "Request":
    from nighttrain.configs.loader import Request, parse_assignments

    return Request(name, Path.cwd(), config, parse_assignments(assignments or []), "--set", only or (), rerun)
