"""Delivers notices. One that does not arrive waits for the deployment's next run. No warning shows a URL."""

import contextlib
import hashlib
import time
from typing import Any, Literal

import httpx
from prefect.blocks.core import Block
from pydantic import BaseModel, ValidationError
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from nighttrain.common.home import home
from nighttrain.common.redaction import redact
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.results.notice import Notice
from nighttrain.results.settings import NotifySettings
from nighttrain.storage import Location

TIMEOUT_S = 10
TRIES = 3
WEBHOOK = "webhook"


class _Undelivered(Exception):
    pass


class _Unavailable(_Undelivered):
    """Worth another try at once."""


class _Delivery(BaseModel):
    version: int = 1
    channel: str
    """The webhook, or a block's name."""
    notice: Notice


class Outbox:
    """A deployment's notices that are still due. They wait in its storage or, while that is down, in our home."""

    def __init__(self, storage: Location, deployment: str, settings: NotifySettings) -> None:
        self._settings = settings
        self._channels = [WEBHOOK, *settings.blocks] if settings.webhook else settings.blocks
        nearby = Location(uri=str(home())) / "outbox" / hashlib.sha256(storage.uri.encode()).hexdigest()[:16]
        self._folders = [folder / deployment.replace("/", "-") for folder in (storage / "outbox", nearby)]
        self._new: list[tuple[_Delivery, Location | None]] = []

    def put(self, notice: Notice) -> None:
        for channel in self._channels:
            delivery = _Delivery(channel=channel, notice=notice)
            self._new.append((delivery, self._store(delivery)))

    def deliver(self) -> list[str]:
        """Oldest first. Returns a warning for each channel that failed."""
        troubles: dict[str, str] = {}
        for due in (self._earlier(), self._new):
            failed = set()  # an old notice that a channel refuses must not hold back tonight's
            for delivery, file in due:
                if delivery.channel in failed or delivery.channel not in self._channels:
                    continue
                try:
                    _send(delivery, self._settings)
                except _Undelivered as error:
                    failed.add(delivery.channel)
                    troubles[delivery.channel] = f"{error}. The next run sends the notice again."
                    continue
                if file:
                    with contextlib.suppress(InfrastructureError):
                        file.delete_file()
        return list(troubles.values())

    def _store(self, delivery: _Delivery) -> Location | None:
        for folder in self._folders:
            with contextlib.suppress(InfrastructureError):
                file = folder / f"{time.time_ns()}.json"
                file.write_bytes(delivery.model_dump_json().encode())
                return file
        return None

    def _earlier(self) -> list[tuple[_Delivery, Location | None]]:
        files, found = [], []
        for folder in self._folders:
            with contextlib.suppress(InfrastructureError):
                files += folder.children()
        for file in sorted(set(files) - {file for _, file in self._new}, key=lambda file: file.name):
            with contextlib.suppress(InfrastructureError, FileNotFoundError, ValidationError):
                found.append((_Delivery.model_validate_json(file.read_bytes()), file))
        return list(found)


def ping(settings: NotifySettings) -> list[str]:
    try:
        _call(settings, "ping", "GET")
    except _Undelivered as error:
        return [str(error)]
    return []


def _send(delivery: _Delivery, settings: NotifySettings) -> None:
    notice, name = delivery.notice, delivery.channel
    if name == WEBHOOK:
        _call(settings, "webhook", "POST", json=notice.model_dump())
        return
    try:
        block: Any = Block.load(name)
        with block.raise_on_failure():
            block.notify(notice.text, notice.subject)
    except ValueError as error:
        raise _Undelivered(redact(f"notify.blocks: {name} was not told: {error}")) from None
    except Exception as error:  # its text may hold the block's own secret
        raise _Undelivered(f"notify.blocks: {name} was not told ({type(error).__name__})") from None


def _call(settings: NotifySettings, key: Literal["webhook", "ping"], method: str, **options: Any) -> None:
    def request(url: str) -> None:
        try:
            response = httpx.request(method, url, timeout=TIMEOUT_S, follow_redirects=method == "GET", **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _Unavailable(f"notify.{key} did not answer ({type(error).__name__})") from None
        if not response.is_success:
            kind = _Unavailable if response.is_server_error or response.status_code == 429 else _Undelivered
            raise kind(f"notify.{key} answered {response.status_code}")

    try:
        url = settings.url(key)
    except InputError as error:
        raise _Undelivered(str(error)) from None
    if url:
        Retrying(
            retry=retry_if_exception_type(_Unavailable),
            stop=stop_after_attempt(TRIES),
            wait=wait_exponential(exp_base=4),
            reraise=True,
        )(request, url)
