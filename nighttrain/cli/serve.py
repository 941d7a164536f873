import signal
from typing import Annotated

import typer

from nighttrain.cli.options import Config, request_of


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="For our own Prefect server.")] = 4200,
    config: Config = None,
) -> None:
    """Serve all deployments, with a Prefect server and UI unless PREFECT_API_URL names one."""
    from nighttrain.configs.loader import load_settings
    from nighttrain.deployments.server import prefect_server

    request = request_of("nightly", config)
    schedule = load_settings(request).schedule
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with prefect_server(serve_on=port) as url:
        from nighttrain.deployments.catalog import all_deployments, serve_deployments

        when = f"runs at {schedule.cron} ({schedule.timezone})" if schedule.cron else "has no schedule"
        ready = (
            f"Serving all deployments; nightly/full {when}.\n"
            f"UI: {url.removesuffix('/api')}\n"
            "To start a run from another shell:\n"
            f"  export PREFECT_API_URL={url}\n"
            "  prefect deployment run ingest/fixed --watch"
        )
        serve_deployments(all_deployments(request.settings_file, request.project, schedule), lambda: typer.echo(ready))
