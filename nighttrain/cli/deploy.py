from typing import Annotated

import typer

from nighttrain.cli.options import Config, TakeOver, request_of
from nighttrain.cli.output import echo


def deploy(
    pool: Annotated[
        str,
        typer.Option(
            help="The work pool, which is required. Its workers need this folder, or `prefect.repository`.",
            show_default=False,
        ),
    ],
    config: Config = None,
    take_over: TakeOver = False,
) -> None:
    """Register the deployments on a work pool of the Prefect server in `PREFECT_API_URL`."""
    from nighttrain.deployments.server import prefect_server

    request = request_of("nightly", config)
    with prefect_server(must_run=True):
        from nighttrain.deployments.catalog import deploy_all

        schedules = deploy_all(request, take_over, pool)
    echo(f"Registered the deployments on the work pool {pool}; {schedules}.")
