"""Finds or starts a Prefect server. Enter `prefect_server` before importing Prefect, which reads its settings once."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
from filelock import FileLock

from nighttrain.cluster.loopback import LOOPBACK, proxy_exemption
from nighttrain.cluster.processes import ProcessId
from nighttrain.common.home import home
from nighttrain.common.redaction import without_passwords
from nighttrain.configs.served import Served, running_server
from nighttrain.errors import InfrastructureError, InputError

START_TIMEOUT_S = 180
NO_TELEMETRY = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
OWN_SERVER = {
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "WARNING",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
}


@contextlib.contextmanager
def prefect_server(serve_on: int | None = None, must_run: bool = False) -> Iterator[str]:
    """Yields the API's URL: PREFECT_API_URL's, that of a running `nighttrain serve`, or a new server's.

    With `serve_on`, a port, the new server has its UI and runs schedules. With `must_run`, none is started.
    """
    os.environ.update(NO_TELEMETRY | proxy_exemption())
    folder = home() / "prefect"
    if url := os.environ.get("PREFECT_API_URL"):
        if (served := running_server()) and served.url == url:
            os.environ.update(shell_variables())
        _require_answer(url)
        yield url
        return

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The user's own profile, and the server or cloud account that it names, stay out of it.
    for name in [
        name for name in os.environ if name.startswith(("PREFECT_PROFILE", "PREFECT_API_", "PREFECT_SERVER_DATABASE"))
    ]:
        del os.environ[name]
    os.environ.update(OWN_SERVER, PREFECT_HOME=str(folder), PREFECT_PROFILES_PATH=str(folder / "profiles.toml"))
    if served := running_server():
        if serve_on is not None:
            raise InputError(
                f"nighttrain serve is already running for {home()}, at {served.url.removesuffix('/api')}. "
                'To serve another project on that server, first run: eval "$(nighttrain env)"'
            )
        os.environ.update(shell_variables())
        yield served.url
        return
    if must_run:
        raise InputError(
            "Set PREFECT_API_URL to the Prefect server that your workers poll, and PREFECT_API_KEY if it has one."
        )
    with _own_server(folder, serve_on) as url:
        yield url


def shell_variables() -> dict[str, str]:
    """What a Prefect client needs to reach the server of a running `nighttrain serve`."""
    folder = home() / "prefect"
    if (served := running_server()) is None:  # whoever has its port now must not be sent the password
        raise InputError(
            f"nighttrain's own Prefect server is not running for {home()}. Start it with: nighttrain serve"
        )
    return {"PREFECT_API_URL": served.url, "PREFECT_API_AUTH_STRING": _login(folder)}


def _login(folder: Path) -> str:
    """Made once for each installation. Without it, any user of the machine could run code as the owner."""
    file = folder / "login"
    with FileLock(folder / "login.lock"):
        file.touch(mode=0o600)
        if not file.read_text().strip():
            file.write_text(f"nighttrain:{secrets.token_urlsafe(24)}")
        return file.read_text().strip()


def _require_answer(url: str) -> None:
    """Through Prefect's own client, which has the profile's settings for a private CA."""
    from prefect import get_client

    try:
        with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
            error = client.api_healthcheck()
    except (OSError, httpx.InvalidURL) as unusable:
        error = unusable
    if error and not isinstance(error, httpx.HTTPStatusError):
        raise InputError(
            f"PREFECT_API_URL is {without_passwords(url)}, which does not answer ({error}). "
            "Start that server, or unset the variable to use nighttrain's own."
        )


@contextlib.contextmanager
def _own_server(folder: Path, serve_on: int | None) -> Iterator[str]:
    try:
        listener = socket.create_server((LOOPBACK, serve_on or 0))
    except OSError as error:
        raise InputError(
            f"port {serve_on} cannot be used ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from None
    origin, login = f"http://{LOOPBACK}:{listener.getsockname()[1]}", _login(folder)
    url = f"{origin}/api"
    os.environ.update(PREFECT_API_URL=url, PREFECT_API_AUTH_STRING=login)
    if serve_on is None:  # so that no message links to this server, which ends with the run
        os.environ["PREFECT_SERVER_UI_ENABLED"] = "false"
    access = {
        "PREFECT_SERVER_API_AUTH_STRING": login,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin,
        "PREFECT_UI_API_URL": "/api",  # so the UI is of one origin with its API, also through a tunnel
    }
    purpose, log_file = "run" if serve_on is None else "serve", folder / "server.log"
    # The lock keeps two servers from migrating the database at once.
    with listener, log_file.open("a") as log, FileLock(folder / "start.lock"):
        process = subprocess.Popen(
            [sys.executable, "-m", "nighttrain.deployments.server_process", purpose, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            env=os.environ | access,
            cwd=folder,
            stdin=subprocess.PIPE,  # it ends when this closes, which even SIGKILL brings about
            stdout=log,
            stderr=log,
            start_new_session=True,  # it outlives a Ctrl-C for long enough to hear how the run ended
        )
        try:
            import prefect.main  # noqa: F401 (seconds of imports, spent while the server starts)

            _wait_until_healthy(url, process, log_file)
        except BaseException:
            _stop(process)
            raise
    try:
        if serve_on is not None:
            Served(url=url, process=ProcessId.of(process.pid)).announce()
        yield url
    finally:
        _stop(process)


def _wait_until_healthy(url: str, process: subprocess.Popen[bytes], log_file: Path) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            if httpx.get(f"{url}/health", timeout=2, trust_env=False).is_success:
                return
        time.sleep(0.1)
    raise InfrastructureError(f"the Prefect server did not start. Its log is {log_file}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
