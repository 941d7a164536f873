"""Sends one notice through a webhook or a Prefect block. No error shows a URL or a key."""

import html
import re
from typing import Any, Literal

import httpx
from prefect.blocks.core import Block
from prefect.blocks.notifications import OpsgenieWebhook, PagerDutyWebHook
from pydantic import BaseModel, SecretStr
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from nighttrain.common.redaction import redact
from nighttrain.errors import InputError
from nighttrain.results.notice import Notice
from nighttrain.results.settings import NotifySettings
from nighttrain.results.slack import slack_blocks

TIMEOUT_S = 10
TRIES = 3
WEBHOOK = "webhook"
PAGERS = ("pager-duty-webhook/", "opsgenie-webhook/")
"""How the names start of the blocks that open and resolve incidents."""
PLAIN_FIELDS = {"event", "subject", "text", "run_id", "deployment", "status"}
_INCOMING_WEBHOOK = re.compile(r"https?://[^/]+/services/[\w/]+")


class Delivery(BaseModel):
    version: int = 1
    channel: str
    """The webhook, or a block's name."""
    notice: Notice | None
    """None resolves the incident."""
    incident: str = ""
    """PagerDuty's dedup_key, or Opsgenie's alias."""


class Undelivered(Exception):
    def __init__(self, message: str, status: int = 0, is_transient: bool = False) -> None:
        super().__init__(message)
        self.status, self.is_transient = status, is_transient


def send(delivery: Delivery, settings: NotifySettings) -> None:
    if delivery.channel == WEBHOOK:
        if delivery.notice and (url := _url(settings, "webhook")):
            _post_notice("notify.webhook", url, delivery.notice)
        return
    name = f"The block {delivery.channel} in notify.blocks"
    try:
        block: Any = Block.load(delivery.channel)
    except ValueError as error:
        raise Undelivered(redact(f"{name} could not be loaded: {str(error).rstrip('.')}")) from None
    except Exception as error:
        raise Undelivered(f"{name} could not be loaded ({type(error).__name__})") from None
    try:
        _through_block(name, block, delivery)
    except Undelivered:
        raise
    except Exception as error:  # its text may hold the block's own secret
        raise Undelivered(f"{name} could not send the notification ({type(error).__name__})") from None


def ping(settings: NotifySettings) -> list[str]:
    """Returns a warning if the monitor did not get it."""
    try:
        if url := _url(settings, "ping"):
            _request("notify.ping", "GET", url, follow_redirects=True)
    except Undelivered as error:
        return [str(error)]
    return []


def _through_block(name: str, block: Any, delivery: Delivery) -> None:
    notice, kind = delivery.notice, delivery.channel.partition("/")[0]
    if isinstance(block, PagerDutyWebHook):
        _to_pagerduty(name, block, delivery)
    elif isinstance(block, OpsgenieWebhook):
        _to_opsgenie(name, block, delivery)
    elif notice is None:
        return
    elif kind == "slack-webhook" and block.allow_private_urls and _INCOMING_WEBHOOK.fullmatch(_secret(block.url)):
        _post_notice(name, _secret(block.url), notice)  # the block itself cannot send Block Kit
    elif kind == "sendgrid-email":  # it sends the body as HTML
        _notify(block, html.escape(notice.body).replace("\n", "<br>\n"), notice.subject)
    elif kind == "ms-teams-webhook":  # Teams joins lines that no empty line separates
        _notify(block, re.sub(r"\n+", "\n\n", notice.body), notice.subject)
    elif kind == "custom-webhook":  # its template may use the body alone
        _notify(block, notice.text, notice.subject)
    else:
        _notify(block, notice.body, notice.subject)


def _notify(block: Any, body: str, subject: str) -> None:
    with block.raise_on_failure():
        block.notify(body, subject)


def _to_pagerduty(name: str, block: PagerDutyWebHook, delivery: Delivery) -> None:
    """The block can only trigger, and gives no dedup_key. The client that it is built on can do both."""
    from apprise import NotifyType  # only when it is needed, since importing apprise changes the process's logging
    from apprise.plugins.pagerduty import NotifyPagerDuty

    notice = delivery.notice
    client = NotifyPagerDuty(
        apikey=_secret(block.api_key),
        integrationkey=_secret(block.integration_key),
        source=block.source,
        component=block.component,
        group=block.group,
        class_id=block.class_id,
        region_name=block.region_name,
        include_image=block.include_image,
        click=str(block.clickable_url or next(iter(notice.links.values() if notice else []), "")) or None,
        details=(block.custom_details or {}) | {"message": notice.text if notice else ""},
        action="trigger" if notice else "resolve",
        dedup=delivery.incident,
    )
    if not client.notify(body=notice.subject if notice else "Resolved", notify_type=NotifyType(block.notify_type)):
        raise Undelivered(f"{name} could not reach PagerDuty, or PagerDuty refused the event")


def _to_opsgenie(name: str, block: OpsgenieWebhook, delivery: Delivery) -> None:
    from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

    if notice := delivery.notice:
        block.alias = delivery.incident or block.alias
        block.block_initialization()
        _notify(block, notice.body, notice.subject)
        return
    # apprise can close only an alert that the same process opened.
    url = f"{OPSGENIE_API_LOOKUP[block.region_name]}/{delivery.incident}/close?identifierType=alias"
    headers = {"Authorization": f"GenieKey {_secret(block.apikey)}"}
    _request(name, "POST", url, headers=headers, json={"source": "nighttrain"})


def _post_notice(name: str, url: str, notice: Notice) -> None:
    """One body serves both kinds of receiver: Slack reads `blocks` and `text`, and a program reads the rest."""
    plain = notice.model_dump(include=PLAIN_FIELDS)
    if notice.title:
        try:
            return _request(name, "POST", url, json=plain | {"links": notice.links, "blocks": slack_blocks(notice)})
        except Undelivered as error:
            if error.status not in (400, 422):  # these may mean that it takes no further fields
                raise
    return _request(name, "POST", url, json=plain)


@retry(
    retry=retry_if_exception(lambda error: isinstance(error, Undelivered) and error.is_transient),
    stop=stop_after_attempt(TRIES),
    wait=wait_exponential(exp_base=4),
    reraise=True,
)
def _request(name: str, method: str, url: str, **options: Any) -> None:
    try:
        response = httpx.request(method, url, timeout=TIMEOUT_S, **options)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Undelivered(f"{name} did not answer ({type(error).__name__})", is_transient=True) from None
    if not response.is_success:
        status = response.status_code
        raise Undelivered(f"{name} answered with HTTP status {status}", status, status >= 500 or status == 429)


def _url(settings: NotifySettings, key: Literal["webhook", "ping"]) -> str | None:
    try:
        return settings.url(key)
    except InputError as error:
        raise Undelivered(str(error).rstrip(".")) from None


def _secret(field: SecretStr) -> str:
    return field.get_secret_value()
