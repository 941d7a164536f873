"""Logs in to Kubernetes as kubectl would. This is our only use of kr8s, whose KubeAuth class is private."""

import asyncio
import os
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import httpx

from nighttrain.cluster.loopback import LOOPBACK
from nighttrain.cluster.requirements import require_extra
from nighttrain.common.redaction import keep_secret
from nighttrain.errors import InfrastructureError, InputError, Unreachable

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
LOGIN_S = 60.0


@dataclass(frozen=True)
class Login:
    kubeconfig: str
    """Its files, as in KUBECONFIG. Empty for a pod's service account."""
    context: str
    namespace: str
    server: str
    server_name: str | None
    proxy: str | None
    tls: ssl.SSLContext | bool
    token: str | None = field(repr=False)


def find_kubeconfig() -> str:
    named = os.environ.get("KUBECONFIG")
    paths = [Path(name).expanduser().absolute() for name in (named or "~/.kube/config").split(os.pathsep) if name]
    found = os.pathsep.join(str(path) for path in paths if path.is_file())
    if not found and (named or not SERVICE_ACCOUNT.is_dir()):
        raise InputError(
            f"cluster.provider is kuberay, but there is no kubeconfig at {named or paths[0]}. "
            "Set KUBECONFIG, or run in a pod that has a service account."
        )
    return found


def log_in(kubeconfig: str, context: str | None) -> Login:
    require_extra("kuberay", ["kr8s"], "cluster.provider=kuberay")
    source = f"the kubeconfig {kubeconfig}" if kubeconfig else "the pod's service account"
    try:
        with ThreadPoolExecutor(1) as thread:  # the caller's may have an event loop already
            return thread.submit(asyncio.run, _log_in(kubeconfig, context)).result()
    except TimeoutError:
        raise Unreachable(f"The exec plugin of {source} gave no credentials within {LOGIN_S:g} s.") from None
    except Exception as error:  # kr8s passes on whatever a damaged file or a plugin causes
        reason = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[-500:]
        if hasattr(error, "problem_mark"):  # YAML's own message quotes the line, which may hold a token
            reason = "it is not valid YAML"
        raise InputError(f"Could not log in to Kubernetes with {source}: {reason}") from None


def log_in_again(kubeconfig: str, context: str | None) -> Login:
    """It has worked before, so a failure is the plugin's or its server's, and may pass."""
    try:
        return log_in(kubeconfig, context)
    except InputError as error:
        raise InfrastructureError(str(error)) from None


async def _log_in(kubeconfig: str, context: str | None) -> Login:
    from kr8s._auth import KubeAuth
    from kr8s._config import KubeConfigSet

    if kubeconfig:
        files = await KubeConfigSet(*kubeconfig.split(os.pathsep))
        if not (context := context or files.current_context):  # kr8s would take the first, whatever it is for
            raise ValueError("it has no current context. Set kuberay.context")
        namespace = files.get_context(context).get("namespace") or "default"
    elif context:
        raise ValueError(f"kuberay.context is {context}, but there is no kubeconfig")
    else:
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    auth = KubeAuth(kubeconfig, serviceaccount=str(SERVICE_ACCOUNT), namespace=namespace, context=context)
    try:
        with anyio.fail_after(LOGIN_S):  # asyncio's own timeout would wait for the plugin to exit
            await (auth.reauthenticate() if kubeconfig else auth._load_service_account())
        tls = await auth.ssl_context()
    finally:
        _remove_copies(auth)
    if isinstance(tls, ssl.SSLContext) and not auth.server_ca_file:
        tls.load_default_certs()
    keep_secret(token := (auth.token or "").strip())
    return Login(kubeconfig, context or "", namespace, auth.server, auth.tls_server_name, auth.proxy, tls, token)


def _remove_copies(auth: Any) -> None:
    """kr8s writes what a kubeconfig holds inline to temporary files, a private key among them, and leaves them."""
    inline = {*auth._user, *auth._cluster}
    copies = {
        "client-key-data": auth.client_key_file,
        "client-certificate-data": auth.client_cert_file,
        "certificate-authority-data": auth.server_ca_file,
    }
    for key, file in copies.items():
        named = (auth._user | auth._cluster).get(key.removesuffix("-data"))
        if key in inline and file and Path(file).name != Path(named or "").name:
            Path(file).unlink(missing_ok=True)


class LoggedIn(httpx.BaseTransport):
    """Sends requests to the API server, and logs in again once the credentials have expired."""

    def __init__(self, login: Login) -> None:
        self._use(login)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if (response := self._send(request)).status_code != 401:
            return response
        response.close()
        renewed = log_in_again(self._login.kubeconfig, self._login.context)
        if renewed.server == self._login.server:  # or its credentials are for another cluster
            self._use(renewed)
        return self._send(request)

    def _use(self, login: Login) -> None:
        is_remote = httpx.URL(login.server).host not in (LOOPBACK, "localhost")
        self._login, self._client = login, httpx.Client(verify=login.tls, proxy=login.proxy, trust_env=is_remote)

    def _send(self, request: httpx.Request) -> httpx.Response:
        if self._login.token:
            request.headers["Authorization"] = f"Bearer {self._login.token}"
        if self._login.server_name:
            request.extensions["sni_hostname"] = self._login.server_name
        return self._client.send(request, stream=True)
