"""Our Prefect server: `python -m nighttrain.deployments.server_process run|serve SOCKET`."""

import gc
import os
import signal
import socket
import sys
import threading

import uvicorn


def _end_with_stdin() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main(purpose: str, listener: str) -> None:
    threading.Thread(target=_end_with_stdin, daemon=True).start()
    gc.set_threshold(50_000)  # at the default, a fifth of the start goes on looking for garbage among imports
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=purpose == "run", final=True)  # an ephemeral server has no UI and no scheduler
    if purpose == "serve":
        from nighttrain.deployments.reports import reports_route

        app.router.routes.insert(0, reports_route(os.environ["PREFECT_SERVER_API_AUTH_STRING"]))
    config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=3)
    uvicorn.Server(config).run([socket.socket(fileno=int(listener))])


if __name__ == "__main__":
    main(*sys.argv[1:])
