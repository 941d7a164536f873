import os
import shlex
import signal
from typing import Annotated

import typer

from nighttrain.cli.options import Config, TakeOver, request_of
from nighttrain.cli.output import echo


def serve(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port of the Prefect server that this starts.")
    ] = 4200,
    config: Config = None,
    take_over: TakeOver = False,
) -> None:
    """Offer the deployments in Prefect, and run each on its schedule until you stop this command.

    It starts a Prefect server with its UI on this machine, unless `PREFECT_API_URL` names a server of yours.
    """
    from nighttrain.deployments.server import prefect_server

    request = request_of("nightly", config)
    settings, is_our_server = request.settings, not os.environ.get("PREFECT_API_URL")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with prefect_server(serve_on=port) as api:
        from nighttrain.cluster.teardown import reap
        from nighttrain.common.redaction import without_passwords
        from nighttrain.configs.preset import NIGHTLY, find_preset
        from nighttrain.deployments.catalog import serve_all
        from nighttrain.tasks.dead_runs import close_dead_runs
        from nighttrain.tasks.links import latest_report_url

        url = without_passwords(api)
        login = " (log in with the PREFECT_API_AUTH_STRING that `nighttrain env` prints)" if is_our_server else ""
        set_up = 'eval "$(nighttrain env)"' if is_our_server else f"export PREFECT_API_URL={url}"

        latest = latest_report_url(settings.project.deployed_name(NIGHTLY)) or "this Prefect server has no UI"

        chosen = [find_preset(name).name for name in settings.prefect.deployments or []]
        example = chosen[0] if chosen else "ingest/fixed"

        def announce(schedules: str) -> None:
            echo(
                f"Serving {', '.join(chosen) or 'all deployments'}; {schedules}.\n"
                f"UI: {url.removesuffix('/api')}{login}\n"
                f"The latest night's report: {latest}\n"
                "To start a run from another shell:\n"
                f"  {set_up}\n"
                f"  prefect deployment run {settings.project.deployed_name(example)} --watch"
            )

        for sentence in [*close_dead_runs(), *reap().failures]:
            echo(sentence, err=True)
        serve_all(request, take_over, announce)


def env() -> None:
    """Print the address and the login of the Prefect server that `nighttrain serve` has started.

    To use the `prefect` command with that server, run `eval "$(nighttrain env)"` first.
    """
    from nighttrain.deployments.server import shell_variables

    for name, value in shell_variables().items():
        echo(f"export {name}={shlex.quote(value)}")
