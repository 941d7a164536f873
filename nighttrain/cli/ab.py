import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from nighttrain.cli.options import AsJson, Assignments, Config, Junit, Name, Only, Summary, request_of
from nighttrain.cli.output import echo
from nighttrain.cli.run import INTERRUPTED, REGRESSED, in_a_flow
from nighttrain.errors import InputError, NighttrainError, Unreachable

if TYPE_CHECKING:
    from nighttrain.results.ab.model import AbResult

CANNOT_TELL = 125
STOP_BISECTING = 128
STATUSES = {"same": 0, "faster": 0, "failed": 1, "slower": REGRESSED, "unsure": CANNOT_TELL}


def _ref(side: str) -> Any:
    return typer.Option(f"--{side.lower()}", metavar="REF", help=f"{side}'s git commit, instead of the working tree.")


def _assignments(side: str) -> Any:
    return typer.Option(metavar="KEY=VALUE", help=f"Override a setting for {side} only. It can be repeated.")


def ab(
    name: Name,
    a: Annotated[str | None, _ref("A")] = None,
    b: Annotated[str | None, _ref("B")] = None,
    a_set: Annotated[list[str] | None, _assignments("A")] = None,
    b_set: Annotated[list[str] | None, _assignments("B")] = None,
    b_with: Annotated[
        list[str] | None,
        typer.Option(metavar="REQUIREMENT", help="A package for B only, as in `torch==2.12.0`. It can be repeated."),
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    only: Only = None,
    junit: Junit = None,
    summary: Summary = None,
    as_json: AsJson = False,
) -> None:
    """Run a deployment by turns as A and as B, until it is known whether B is slower.

    The exit status suits `git bisect run`: 0 if B is the same or faster, 3 if it is slower, 1 if it fails, and 125 if
    that cannot be told. For bad input it is 2, or 128 during a bisection.
    """
    from nighttrain.cli.ci_files import CiFiles
    from nighttrain.configs.loader import parse_assignments
    from nighttrain.configs.sides import Variant, planning
    from nighttrain.results.ab.report import ab_markdown, ab_text
    from nighttrain.results.junit import cases_of_comparison

    files = CiFiles(f"ab {name}", junit, summary)
    with files.until_finished():
        request = request_of(name, config, assignments, only)
        first = Variant(a, parse_assignments(a_set or []))
        second = Variant(b, parse_assignments(b_set or []), b_with or ())
        with planning(request, first, second) as plan, in_a_flow() as terminal:
            from nighttrain.deployments.here import compare_here

            compare_here(plan, terminal)
    result = plan.result
    echo("\n" + ab_text(result), err=as_json)
    if as_json:
        echo(result.model_dump_json(indent=2))
    files.write(cases_of_comparison(result), lambda: ab_markdown(result))
    raise typer.Exit(_exit_status(result))


def _exit_status(result: "AbResult") -> int:
    if result.was_cancelled:
        return INTERRUPTED
    is_refused = result.verdict == "unsure" and result.failure and result.failure.kind == "input"
    return _bad_input() if is_refused else STATUSES[result.verdict]


def _bad_input() -> int:
    from nighttrain.configs.checkout import is_bisecting

    return STOP_BISECTING if is_bisecting(Path.cwd()) else 2


class BisectCommand(TyperCommand):
    """`git bisect run` takes 1 and 2 for a bad commit. So no typo, outage or bug of ours may end with either."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if getattr(error, "exit_code", None) == 2:  # Typer keeps the class of its usage errors private
                error.exit_code = _bad_input()  # type: ignore[attr-defined]
            raise

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.Exit:
            raise
        except NighttrainError as error:
            echo(f"nighttrain: {error}", err=True)
            is_refused = isinstance(error, InputError) and not isinstance(error, Unreachable)
            raise typer.Exit(_bad_input() if is_refused else CANNOT_TELL) from None
        except Exception:
            echo(traceback.format_exc(), err=True)
            raise typer.Exit(CANNOT_TELL) from None
