"""Delivers notices. One that does not arrive costs a warning, which never shows the URL."""

import time
from typing import Any, Literal

import httpx
from prefect.blocks.core import Block

from nighttrain.errors import InputError
from nighttrain.redaction import redact
from nighttrain.results.notice import Notice, NotifySettings

TIMEOUT_S = 10
PAUSES_S = (0, 1, 4)


def send(notice: Notice, settings: NotifySettings) -> list[str]:
    troubles = _call(settings, "webhook", "POST", json=notice.model_dump())
    for name in settings.blocks:
        try:
            block: Any = Block.load(name)
            with block.raise_on_failure():
                block.notify(notice.text, notice.subject)
        except ValueError as error:
            troubles.append(redact(f"notify.blocks: {name} was not told: {error}"))
        except Exception as error:  # its text may hold the block's own secret
            troubles.append(f"notify.blocks: {name} was not told ({type(error).__name__})")
    return troubles


def ping(settings: NotifySettings) -> list[str]:
    return _call(settings, "ping", "GET")


def _call(settings: NotifySettings, key: Literal["webhook", "ping"], method: str, **options: Any) -> list[str]:
    try:
        url = settings.url(key)
    except InputError as error:
        return [str(error)]
    trouble = ""
    for pause in PAUSES_S if url else ():
        time.sleep(pause)
        try:
            with httpx.Client(timeout=TIMEOUT_S, follow_redirects=method == "GET") as client:
                response = client.request(method, str(url), **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            trouble = f"did not answer ({type(error).__name__})"
            continue
        trouble = "" if response.is_success else f"answered {response.status_code}"
        if response.status_code < 500 and response.status_code != 429:
            break
    return [f"notify.{key} {trouble}"] if trouble else []
