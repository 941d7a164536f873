from typing import Annotated, Any

from prefect import State, flow
from pydantic import Field

from nighttrain.configs.sides import Variant, planning
from nighttrain.errors import NighttrainError
from nighttrain.flows.comparison import run_comparison
from nighttrain.flows.parameters import OPTIONS, Config, Only, Overrides, Project, request_of
from nighttrain.flows.states import failed
from nighttrain.results.ab.model import AbResult

Deployment = Annotated[str, Field(description="What both sides run, such as ingest/fixed.")]
Ref = Annotated[str | None, Field(description="This side's git commit, branch or tag. Default: the working tree.")]
OfOneSide = Annotated[dict[str, Any] | None, Field(description="Settings for this side only.")]
Requirements = Annotated[list[str] | None, Field(description='Packages for B only, such as ["torch==2.12.0"].')]


@flow(**OPTIONS)
def ab(
    deployment: Deployment = "nightly",
    a: Ref = None,
    b: Ref = None,
    a_set: OfOneSide = None,
    b_set: OfOneSide = None,
    b_with: Requirements = None,
    overrides: Overrides = None,
    only: Only = None,
    config: Config = None,
    project: Project = None,
) -> AbResult | State[Any]:
    """Runs A and B by turns, until it can say whether B is slower."""
    request = request_of(deployment, overrides, None, config, project, only)
    try:
        with planning(request, Variant(a or None, a_set or {}), Variant(b or None, b_set or {}, b_with or ())) as plan:
            return run_comparison(plan)
    except NighttrainError as error:
        return failed(error)
