"""GETs for S3 at a fraction of the CPU that botocore takes for one. That counts where each image is an object."""

import base64
import contextlib
import functools
import hashlib
import hmac
import re
import ssl
import time
from collections.abc import Iterator
from http.client import BadStatusLine, HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from typing import Any, cast
from urllib.parse import quote, unquote, urlsplit

from botocore.auth import EMPTY_SHA256_HASH
from botocore.httpsession import get_cert_path

from nighttrain.common import s3

IDLE_S = 5  # S3 closes an idle connection after about 20, and a NAT may drop one without a word
_LONGEST_LINE = 65536


class Answer(HTTPResponse):
    """http.client reads headers with the parser for e-mail, which is half the cost of a request."""

    def begin(self) -> None:
        if not (status := re.match(rb"HTTP/1\.([01]) (\d{3})", line := self.fp.readline(_LONGEST_LINE))):
            raise BadStatusLine(repr(line[:80]) if line else "the connection was closed")
        self.status, self.fields = int(status[2]), {}
        while (line := self.fp.readline(_LONGEST_LINE)).strip():
            name, _, value = line.lower().partition(b":")
            self.fields[name] = value.strip()
        self.chunked, self.chunk_left = self.fields.get(b"transfer-encoding") == b"chunked", None
        self.length = int(self.fields[b"content-length"]) if b"content-length" in self.fields else None
        is_unbounded = self.length is None and not self.chunked
        if not line or (is_unbounded and self.status < 300):  # a cut would pass for the end of the image
            raise IncompleteRead(b"")
        self.will_close = status[1] == b"0" or self.fields.get(b"connection") == b"close" or is_unbounded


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
        self._idle: list[tuple[HTTPConnection, float]] = []
        self._failed_at = 0.0

    @contextlib.contextmanager
    def get(self, key: str, headers: dict[str, str], credentials: Any) -> Iterator[Answer]:
        """One try. The names of `headers` are in lower case. The answer's body has not been read."""
        path = f"{self._url.path}/{quote(key)}"
        headers = {"host": self._url.netloc, **headers}
        if credentials:
            headers = signed(path, headers, credentials, self._region)
        if self._proxy and not self._tls:
            path, headers = f"http://{self._url.netloc}{path}", headers | self._proxy_login()
        connection, is_reusable = self._connection(), False
        try:
            connection.request("GET", path, headers=headers)
            with cast(Answer, connection.getresponse()) as answer:
                yield answer
                is_reusable = answer.isclosed() and not answer.will_close  # all of it was read
        except (OSError, HTTPException):
            self._failed_at = time.monotonic()  # after a server's restart, each idle connection would cost a try
            raise
        finally:
            if is_reusable:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()

    def _connection(self) -> HTTPConnection:
        with contextlib.suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if since > max(self._failed_at, time.monotonic() - IDLE_S):
                    return connection
                connection.close()
        address = (self._proxy or self._url).netloc.rpartition("@")[2]
        connection = HTTPSConnection(address, context=self._tls) if self._tls else HTTPConnection(address)
        if self._tls and self._proxy:
            connection.set_tunnel(self._url.netloc, headers=self._proxy_login())
        connection.timeout = s3.CONNECT_TIMEOUT_S
        connection.connect()
        connection.sock.settimeout(s3.READ_TIMEOUT_S)
        connection.response_class = Answer
        return connection

    def _proxy_login(self) -> dict[str, str]:
        login = unquote(self._proxy.netloc.rpartition("@")[0]) if self._proxy else ""
        return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}


def signed(path: str, headers: dict[str, str], credentials: Any, region: str) -> dict[str, str]:
    """Signature Version 4, for a GET without a query."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    token = {"x-amz-security-token": credentials.token} if credentials.token else {}
    headers = dict(sorted({**headers, **token, "x-amz-content-sha256": EMPTY_SHA256_HASH, "x-amz-date": now}.items()))
    names, scope = ";".join(headers), f"{now[:8]}/{region}/s3/aws4_request"
    lines = "".join([f"{name}:{value}\n" for name, value in headers.items()])
    request = hashlib.sha256(f"GET\n{path}\n\n{lines}\n{names}\n{EMPTY_SHA256_HASH}".encode()).hexdigest()
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{request}".encode()
    signature = hmac.new(_signing_key(credentials.secret_key, scope), text, "sha256").hexdigest()
    login = f"Credential={credentials.access_key}/{scope}, SignedHeaders={names}, Signature={signature}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {login}"}


@functools.lru_cache(8)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def bucket(name: str, region: str, endpoint: str | None) -> Bucket:
    return _bucket(name, region, endpoint, s3.proxy_for(endpoint or s3.aws_endpoint(region)), s3.ca_bundle())


_bucket = functools.lru_cache(16)(Bucket)
