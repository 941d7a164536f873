from prefect import flow

from nighttrain.flows.graph import Outcome, run_deployment
from nighttrain.flows.parameters import OPTIONS, Config, Overrides, Project, Rerun, request_of


@flow(**OPTIONS)
def cluster(
    overrides: Overrides = None, rerun: Rerun = None, config: Config = None, project: Project = None
) -> Outcome:
    """Checks every node and GPU, and names those that are faulty or slower than their peers."""
    return run_deployment(request_of("cluster/health", overrides, rerun, config, project))
