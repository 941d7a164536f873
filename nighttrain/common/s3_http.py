"""GETs for S3 at a fraction of the CPU that a botocore client takes. botocore still signs them."""

import base64
import contextlib
import functools
import re
import ssl
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.httpsession import get_cert_path

from nighttrain.common import s3


class Bucket:
    """Keeps its connections open. Any number of threads may use it."""

    def __init__(self, name: str, region: str, endpoint: str | None, proxy: str | None, ca_bundle: str | None) -> None:
        aws = s3.aws_endpoint(region)
        is_host_name = not endpoint and re.fullmatch(r"[a-z0-9-]+", name)  # no certificate covers a name with a dot
        self._url = urlsplit(aws.replace("//", f"//{name}.") if is_host_name else f"{endpoint or aws}/{name}")
        self._region, self._proxy = region, urlsplit(proxy) if proxy else None
        self._tls = None
        if self._url.scheme == "https":
            self._tls = ssl.create_default_context(cafile=ca_bundle)
            if not ca_bundle:  # some Pythons know of no system store
                self._tls.load_verify_locations(get_cert_path(True))
        self._idle: list[HTTPConnection] = []

    @contextlib.contextmanager
    def get(self, key: str, headers: dict[str, str], credentials: Any) -> Iterator[HTTPResponse]:
        """One try. The answer's body has not been read."""
        path = f"{self._url.path}/{quote(key)}"
        url, headers = f"{self._url.scheme}://{self._url.netloc}{path}", {"Host": self._url.netloc, **headers}
        if credentials:
            request = AWSRequest("GET", url, headers)
            S3SigV4Auth(credentials, "s3", self._region).add_auth(request)
            headers = dict(request.headers.items())
        if self._proxy and not self._tls:
            path, headers = url, headers | self._proxy_login()
        with contextlib.ExitStack() as unless_reusable:
            connection = self._connection()
            unless_reusable.callback(connection.close)
            connection.request("GET", path, headers=headers)
            connection.sock.settimeout(s3.READ_TIMEOUT_S)
            answer = connection.getresponse()
            yield answer
            if answer.isclosed():  # all of it was read
                unless_reusable.pop_all()
                self._idle.append(connection)

    def _connection(self) -> HTTPConnection:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        address = (self._proxy or self._url).netloc.rpartition("@")[2]
        if not self._tls:
            return HTTPConnection(address, timeout=s3.CONNECT_TIMEOUT_S)
        connection = HTTPSConnection(address, timeout=s3.CONNECT_TIMEOUT_S, context=self._tls)
        if self._proxy:
            connection.set_tunnel(self._url.netloc, headers=self._proxy_login())
        return connection

    def _proxy_login(self) -> dict[str, str]:
        login = unquote(self._proxy.netloc.rpartition("@")[0]) if self._proxy else ""
        return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}


def bucket(name: str, region: str, endpoint: str | None) -> Bucket:
    return _bucket(name, region, endpoint, s3.proxy_for(endpoint or s3.aws_endpoint(region)), s3.ca_bundle())


_bucket = functools.lru_cache(16)(Bucket)
