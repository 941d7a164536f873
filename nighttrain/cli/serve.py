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
    from nighttrain.deployments.schedule import check_schedule
    from nighttrain.deployments.server import prefect_server

    request = request_of("nightly", config)
    schedule = load_settings(request).schedule
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with prefect_server(serve_on=port) as api:
        check_schedule(schedule)
        from nighttrain.cluster.lifecycle import reap
        from nighttrain.deployments.catalog import serve_all
        from nighttrain.redaction import without_passwords
        from nighttrain.tasks.dead_runs import close_dead_runs

        url = without_passwords(api)

        def announce(when: str) -> None:
            typer.echo(
                f"Serving all deployments; nightly/full {when}.\n"
                f"UI: {url.removesuffix('/api')}\n"
                "To start a run from another shell:\n"
                f"  export PREFECT_API_URL={url}\n"
                "  prefect deployment run ingest/fixed --watch"
            )

        for sentence in [*close_dead_runs(), *reap().failures]:
            typer.echo(sentence, err=True)
        serve_all(request.settings_file, request.project, schedule, announce)
