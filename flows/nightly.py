from prefect import flow

from nighttrain.flows.graph import Outcome, run_deployment
from nighttrain.flows.parameters import OPTIONS, Config, Only, Overrides, Project, Rerun, request_of


@flow(**OPTIONS)
def nightly(
    overrides: Overrides = None, only: Only = None, rerun: Rerun = None, config: Config = None, project: Project = None
) -> Outcome:
    """Every stage on one cluster, one after another, so that none disturbs another's figures."""
    return run_deployment(request_of("nightly/full", overrides, rerun, config, project, only))
