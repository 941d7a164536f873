"""What a notification says about a run."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from nighttrain.common.redaction import redact
from nighttrain.record import RunRecord
from nighttrain.results.summary import headline, summary_text, what_went_wrong

Event = Literal["failed", "recovered", "alert"]


class Notice(BaseModel):
    event: Event
    subject: str
    text: str
    run_id: str
    deployment: str
    status: str


def notice_of(record: RunRecord, had_failed: bool, links: list[str], troubles: Sequence[str] = ()) -> Notice | None:
    """A cancelled run is no news: someone was there."""
    news = record.verdict.news if record.verdict else []
    event: Event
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
