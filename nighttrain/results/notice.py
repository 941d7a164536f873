"""What is worth telling someone about a run, and where they want to hear it."""

import os
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, SecretStr

from nighttrain.common.redaction import keep_secret, redact
from nighttrain.common.settings import Settings
from nighttrain.errors import InputError
from nighttrain.record import RunRecord
from nighttrain.results.summary import headline, summary_text, what_went_wrong


def _url_or_variable(secret: SecretStr) -> SecretStr:
    if not secret.get_secret_value().startswith(("http://", "https://", "$", "***")):  # the last is a record's mask
        raise ValueError("must be a URL, or $NAME for an environment variable that holds one")
    return secret


SecretUrl = Annotated[SecretStr, AfterValidator(_url_or_variable)]


class NotifySettings(Settings):
    webhook: SecretUrl | None = Field(default=None, repr=False)
    """Gets a JSON POST on failure, recovery and alerts, which Slack takes as it is. A URL, or $VARIABLE."""
    blocks: list[Annotated[str, Field(pattern=r"^[\w-]+/[\w-]+$")]] = []
    """Prefect notification blocks that get the same, such as slack-webhook/ml-platform."""
    ping: SecretUrl | None = Field(default=None, repr=False)
    """Gets a GET whenever the whole nightly is green, so that a monitor can notice silence. A URL, or $VARIABLE."""

    def url(self, key: Literal["webhook", "ping"]) -> str | None:
        if (secret := getattr(self, key)) is None:
            return None
        given: str = secret.get_secret_value()
        url = os.environ.get(given.strip("${}"), "") if given.startswith("$") else given
        if not url.startswith(("http://", "https://")):
            raise InputError(f"notify.{key} is {given}, which holds no URL here. Set it, or remove notify.{key}.")
        keep_secret(url)
        return url


class Notice(BaseModel):
    event: Literal["failed", "recovered", "alert"]
    subject: str
    text: str
    run_id: str
    deployment: str
    status: str


def notice_of(record: RunRecord, had_failed: bool, links: list[str], troubles: Sequence[str] = ()) -> Notice | None:
    """A cancelled run is no news: someone was there."""
    news = record.verdict.news if record.verdict else []
    event: Literal["failed", "recovered", "alert"]
    if record.status in ("failed", "crashed"):
        event, subject = "failed", headline(record)
    elif record.regressed and (news or had_failed or troubles):
        event, subject = "alert", f"{record.name} regressed: {what_went_wrong(record)}"
    elif record.status == "completed" and had_failed:
        event, subject = "recovered", f"Recovered: {headline(record)}"
    elif news:
        event, subject = "alert", f"{record.name}: {news[0].text}"
    elif troubles:
        event, subject = "alert", f"{record.name}: {troubles[0]}"
    else:
        return None
    text = redact("\n".join([*([subject, ""] if event != "failed" else []), summary_text(record), "", *links]))
    return Notice(
        event=event,
        subject=redact(subject),
        text=text,
        run_id=record.run_id,
        deployment=record.name,
        status=record.status,
    )
