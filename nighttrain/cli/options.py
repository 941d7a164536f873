"""The arguments that several verbs take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from nighttrain.configs.loader import Request

Name = Annotated[str, typer.Argument(help="The deployment, such as `nightly` or `ingest/fixed`.", show_default=False)]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Read this settings file instead of `./nighttrain.yaml`.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, as in `train.epochs=5`. It can be repeated."),
]
Only = Annotated[list[str] | None, typer.Option(metavar="STAGE", help="Run only this stage. It can be repeated.")]
Rerun = Annotated[
    str | None, typer.Option(metavar="RUN", help="Continue the run with this id, skipping the stages that passed.")
]
TakeOver = Annotated[
    bool, typer.Option("--take-over", help="Replace another project's deployments that have the same names.")
]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the result as JUnit XML, for CI.")]
Summary = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write it as Markdown, for a job summary or a pull request.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON, with nothing else on stdout.")]


def request_of(
    name: str,
    config: Path | None,
    assignments: list[str] | None = None,
    only: list[str] | None = None,
    rerun: str | None = None,
) -> "Request":
    from nighttrain.configs.loader import Request, parse_assignments

    return Request(name, Path.cwd(), config, parse_assignments(assignments or []), "--set", only or (), rerun)
