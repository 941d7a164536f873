"""Fetches objects, or ranges of them: one request each, many in flight, and backing off when S3 asks for it."""

import re
import threading
import time
from collections.abc import Callable, Generator, Iterable
from functools import partial
from http.client import HTTPException
from typing import Any, NamedTuple

import tenacity

from nighttrain.errors import InfrastructureError
from nighttrain.ingest import limits
from nighttrain.ingest.sources.names import displayed
from nighttrain.ingest.sources.threads import ByteBudget, map_ahead
from nighttrain.ingest.sources.traffic import Meter, Traffic
from nighttrain.ingest.sources.unreadable import DENIED, MISSING, Unreadable, UnreadableFile
from nighttrain.storage import Location

IN_FLIGHT = 32  # at 30 ms each, that is about as many photos as one core decodes
AHEAD = 256  # so that the others go on while one request backs off
GIVE_UP_S = 30
GIVE_UP_THROTTLED_S = 120  # S3 takes a while to scale a prefix up
LEAST_TRIES = 3
RENEW_CREDENTIALS_S = 30

_URL = re.compile(r"s3://([\w.-]+)/(.+)", re.ASCII | re.DOTALL)
_TRANSIENT = {"ExpiredToken", "RequestTimeout"}
_BACK_OFF = tenacity.wait_random_exponential(multiplier=0.05, max=5)


class Request(NamedTuple):
    url: str
    span: range | None = None
    """Its bytes; by default all. The answer stops where the object ends."""


class _Transient(OSError):
    pass


class _Throttled(_Transient):
    pass


class S3Reader:
    """For one piece of work. Raises InfrastructureError if storage fails for long, or refuses the credentials."""

    def __init__(self, endpoint: str | None, meter: Meter | None = None) -> None:
        self._endpoint, self._meter = endpoint, meter or Meter()
        self._buckets: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}
        self._credentials, self._renew_at = None, 0.0

    def fetch_all(self, requests: Iterable[Request]) -> Generator[bytes | Unreadable, None, None]:
        """In the order given, and holding no more than READ_AHEAD_BYTES before their turn."""
        budget = ByteBudget(limits.READ_AHEAD_BYTES)

        def fetch(numbered: tuple[int, Request]) -> bytes | Unreadable:
            position, request = numbered
            if request.span:
                budget.reserve(position, len(request.span))
            try:
                return self.fetch(request, partial(budget.reserve, position), budget.closed)
            except UnreadableFile as error:
                return Unreadable(str(error))

        try:
            for item in map_ahead(fetch, enumerate(requests), IN_FLIGHT, AHEAD):
                budget.release_next()
                yield item
        finally:
            budget.close()

    def fetch(
        self, request: Request, reserve: Callable[[int], None] | None = None, cancelled: threading.Event | None = None
    ) -> bytes:
        """`reserve` is told the size of the body before that is read. Raises UnreadableFile if this object is bad."""
        traffic = Traffic()
        attempt = partial(self._try, request, reserve, traffic)
        try:
            try:
                return attempt()  # setting tenacity up would add a tenth to the cost of each request
            except _Transient as error:
                return self._retry(attempt, error, traffic, cancelled or threading.Event())
        except OSError as error:
            tries = f" in {traffic.requests} tries" if traffic.retries else ""
            raise InfrastructureError(f"could not read {displayed(request.url)}{tries}: {error}") from error
        finally:
            self._meter.add(traffic)

    def size(self, url: str) -> int:
        if url not in self._sizes:
            self.fetch(Request(url, range(1)))
        return self._sizes.get(url, 0)

    def _retry(
        self, attempt: Callable[[], bytes], first: _Transient, traffic: Traffic, cancelled: threading.Event
    ) -> bytes:
        def again() -> bytes:
            if not traffic.retries:
                raise first
            return b"" if cancelled.is_set() else attempt()

        def note_retry(state: tenacity.RetryCallState) -> None:
            self._renew_at = 0
            traffic.retries += 1
            traffic.request_s += state.upcoming_sleep
            traffic.throttled_s += state.upcoming_sleep if _was_throttled(state) else 0

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            stop=_has_lasted,
            wait=_BACK_OFF,
            sleep=tenacity.sleep_using_event(cancelled),
            before_sleep=note_retry,
            reraise=True,
        )(again)

    def _try(self, request: Request, reserve: Callable[[int], None] | None, traffic: Traffic) -> bytes:
        url, span = request
        if not (parts := _URL.fullmatch(url)):
            raise UnreadableFile("it is not the URL of an object")
        bucket, credentials = self._bucket(parts[1]), self._fresh_credentials()
        headers = {"range": f"bytes={span.start}-{span.stop - 1}"} if span else {}
        traffic.requests += 1
        began, waited_s = time.perf_counter(), 0.0
        try:
            with bucket.get(parts[2], headers, credentials) as answer:
                answered = time.perf_counter()
                is_wanted = answer.status == (206 if span else 200)
                if is_wanted and not span and (too_large := limits.too_large(answer.length or 0)):
                    raise UnreadableFile(too_large.reason)
                if is_wanted and reserve:
                    reserve(answer.length or 0)
                    waited_s = time.perf_counter() - answered
                body: bytes = answer.read(None if is_wanted else 65536)
        except (OSError, HTTPException) as error:
            raise _Transient(f"{type(error).__name__}: {error}") from error
        finally:
            traffic.request_s += (seconds := time.perf_counter() - began - waited_s)
        if answer.status == 416:  # the range begins after the object's end
            return b""
        if not is_wanted:
            if isinstance(refusal := _refusal(answer.status, body), _Throttled):
                traffic.throttled += 1
                traffic.throttled_s += seconds
            raise refusal
        if span:
            self._sizes[url] = int(answer.fields[b"content-range"].rpartition(b"/")[2])
        traffic.bytes += len(body)
        traffic.latencies_s.append(answered - began)
        return body

    def _bucket(self, name: str) -> Any:
        with self._lock:  # or every thread would look up the region, and load the certificates
            if name not in self._buckets:
                from nighttrain.common import s3_http  # local data need not wait for botocore's import

                place = Location(uri=f"s3://{name}", endpoint=self._endpoint)
                self._buckets[name] = s3_http.bucket(name, place.s3_region, place.s3_endpoint)
        return self._buckets[name]

    def _fresh_credentials(self) -> Any:
        if time.monotonic() >= self._renew_at:
            from nighttrain.common import s3

            self._credentials, self._renew_at = s3.credentials(), time.monotonic() + RENEW_CREDENTIALS_S
        return self._credentials


def _refusal(status: int, body: bytes) -> Exception:
    code = found[1].decode() if (found := re.search(rb"<Code>([\w.]+)", body)) else ""
    said = f"S3 answered {status} {code}".strip()
    if status in (429, 503) or "Throttl" in code:
        return _Throttled(said)
    if status in (408, 500, 502, 504) or code in _TRANSIENT:
        return _Transient(said)
    if status == 404:
        return UnreadableFile(MISSING.reason)
    reasons = {"AccessDenied": DENIED.reason, "InvalidObjectState": "it is archived, and has to be restored"}
    return UnreadableFile(reasons[code]) if code in reasons else OSError(said)


def _was_throttled(state: tenacity.RetryCallState) -> bool:
    return state.outcome is not None and isinstance(state.outcome.exception(), _Throttled)


def _has_lasted(state: tenacity.RetryCallState) -> bool:
    limit_s = GIVE_UP_THROTTLED_S if _was_throttled(state) else GIVE_UP_S
    return state.attempt_number >= LEAST_TRIES and (state.seconds_since_start or 0) >= limit_s
