from typing import Annotated

import typer

from nighttrain.cli.options import Config, request_of


def deploy(
    pool: Annotated[
        str, typer.Option(help="A Prefect work pool whose workers can see this folder.", show_default=False)
    ],
    config: Config = None,
) -> None:
    """Register all deployments on a work pool of the server that PREFECT_API_URL names."""
    from nighttrain.configs.loader import load_settings
    from nighttrain.deployments.schedule import check_schedule
    from nighttrain.deployments.server import prefect_server

    request = request_of("nightly", config)
    schedule = load_settings(request).schedule
    with prefect_server(must_run=True):
        check_schedule(schedule)
        from nighttrain.deployments.catalog import deploy_all

        when = deploy_all(request.settings_file, request.project, schedule, pool)
    typer.echo(f"Registered all deployments on the work pool {pool}; nightly/full {when}.")
