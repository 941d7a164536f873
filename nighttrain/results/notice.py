"""What a notification says about a run: what went wrong, by how much, the probable cause, and where to read on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel

from nighttrain.common.redaction import redact
from nighttrain.common.run_ids import short_id
from nighttrain.common.text import count, printable, without_mentions
from nighttrain.common.verdict import Alert
from nighttrain.record import Failure, RunRecord
from nighttrain.results.history import utc
from nighttrain.results.incidents import LEAKED_CLUSTER, failure_key
from nighttrain.results.summary import MARKS, caveats, duration, next_step, what_went_wrong

Event = Literal["failed", "recovered", "alert"]

MOST_ITEMS = 5
MOST_COMMITS = 3
MOST_DIFFERENCES = 3
MOST_LOG_LINES = 3
LONGEST_SUBJECT = 150  # of a header in Slack
LONGEST_LINE = 400
LONGEST_TEXT = 1400  # with the subject, this fits Twilio's 1,600 characters and Discord's 2,000
SAID_BY_COMMITS = ("git commit", "code digest")

_MAY_BE_MARKUP = re.compile(r"[!@#]\S|://|mailto:|\||</?at>", re.I)
_QUOTES = str.maketrans(
    "<>", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
)


def _safe(text: str, longest: int = LONGEST_LINE) -> str:
    """Users' text without secrets, and unable to mention anyone or disguise a link in any chat service.

    Escaping is not enough: services differ in it, and apprise turns an escaped <!channel> back into a mention.
    """
    text = printable(redact(text)).encode(errors="replace").decode()
    lines = text[: longest + 1].splitlines()
    text = "\n".join(line.translate(_QUOTES) if _MAY_BE_MARKUP.search(line) else line for line in lines)
    text = without_mentions(text).replace("](", "] (")
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


Safe = Annotated[str, AfterValidator(lambda text: _safe(text))]


class Fact(BaseModel):
    label: str
    text: Safe
    url: str = ""
    """Where the label leads."""


class Item(BaseModel):
    """One failure, alert or warning."""

    heading: Safe
    error: Safe = ""
    facts: list[Fact] = []

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.heading, self.error, *(f"{one.label}: {one.text}" for one in self.facts)]))


class Notice(BaseModel):
    event: Event
    subject: str
    text: str
    run_id: str
    deployment: str
    status: str

    # A notice that an earlier release could not deliver has none of these.
    title: str = ""
    items: list[Item] = []
    footer: str = ""
    links: dict[str, str] = {}
    problems: dict[str, str] = {}
    """What deserves an incident: its key, and its summary."""

    @property
    def body(self) -> str:
        """The text for a channel that shows the subject above it."""
        return self.text.removeprefix(self.title).lstrip()


def notice_of(
    record: RunRecord, had_failed: bool, links: Mapping[str, str], troubles: Sequence[str] = ()
) -> Notice | None:
    """None if the run has no news. That a run was cancelled is no news, because someone was there."""
    news = sorted(record.verdict.news if record.verdict else [], key=lambda alert: not alert.fails_the_run)
    still_open = [one for one in record.verdict.alerts if one.state == "open" and not one.new] if record.verdict else []
    event: Event
    if record.status in ("failed", "crashed"):
        where = ", ".join(stage.name for stage in record.stages if stage.failure)
        failure = next((stage.failure for stage in record.stages if stage.failure), record.failure)
        event, outcome = "failed", f"{record.status} in {where}" if where else record.status
        gist = failure.message if failure else what_went_wrong(record)
    elif record.regressed and (news or had_failed or troubles):
        event, outcome = "alert", "regressed"
        gist = next(alert.title for alert in [*news, *still_open] if alert.fails_the_run)
    elif record.status == "completed" and had_failed:
        event, outcome, gist = "recovered", "has recovered", ""
    elif news or troubles:
        event, outcome = "alert", "passed" if record.status == "completed" else f"was {record.status}"
        gist = news[0].text if news else troubles[0]
    else:
        return None

    name = f"{record.name} {outcome}" + (" (emulated GPUs)" if record.emulated else "")
    items = [
        *_failures(record),
        *map(_alert, news),
        *(Item(heading="Warning", error=text) for text in dict.fromkeys(map(redact, [*troubles, *record.warnings]))),
        *(Item(heading=alert.text) for alert in still_open),
    ]
    if len(items) > MOST_ITEMS:
        items[MOST_ITEMS:] = [Item(heading=f"The report has {count(len(items) - MOST_ITEMS, 'more item')}.")]
    title, subject, footer = _safe(name, LONGEST_SUBJECT), _subject(name, gist), _footer(record, "Report" in links)

    problems = {one.id: _subject(record.name, one.text) for one in news if one.state == "open"}
    if event == "failed":
        problems[failure_key(record)] = subject
    if troubles:
        problems[LEAKED_CLUSTER] = _subject(record.name, troubles[0])
    return Notice(
        event=event,
        subject=subject,
        text=_text(title, items, footer, links),
        run_id=record.run_id,
        deployment=record.name,
        status=record.status,
        title=title,
        items=items,
        footer=footer,
        links=dict(links),
        problems=problems,
    )


def _subject(start: str, gist: str) -> str:
    return _safe(f"{start}: {' '.join(redact(gist).split())}" if gist else start, LONGEST_SUBJECT)


def _failures(record: RunRecord) -> Iterator[Item]:
    failures = [(f" in {stage.name}", stage.failure) for stage in record.stages if stage.failure]
    failures += [("", record.failure)] if record.failure else []
    for number, (where, failure) in enumerate(failures):
        facts = _clues(failure)
        if number == 0:
            facts.append(Fact(label="Next", text=next_step(record, failure)))
        yield Item(heading=f"{failure.kind.capitalize()} failure{where}", error=failure.message, facts=facts)
    if not failures and record.status == "failed":
        yield Item(heading="Not every stage passed", error=what_went_wrong(record))


def _clues(failure: Failure) -> list[Fact]:
    place = [f"{name} {value}" for name, value in [("rank", failure.rank), ("node", failure.node)] if value is not None]
    facts = [Fact(label="Where", text=", ".join(place))] if place else []
    if failure.kind == "user code" and failure.frames:
        facts.append(Fact(label="In your code", text=failure.frames[-1]))
    elif output := [line.strip() for line in failure.log_end if line.strip()]:  # an exit status alone explains nothing
        facts.append(Fact(label="Its output ends", text="\n".join(line[:120] for line in output[-MOST_LOG_LINES:])))
    return facts


def _alert(alert: Alert) -> Item:
    if alert.state != "open":
        return Item(heading=alert.text)
    facts = []
    if alert.last_good_run:
        facts += _causes(alert)
    if alert.finer:
        facts.append(Fact(label="Moved with it", text=alert.finer))
    if alert.first_bad_at < alert.raised_at:
        facts.append(Fact(label="Since", text=f"{utc(alert.first_bad_at):%Y-%m-%d %H:%M} UTC"))
    if alert.kind != "limit":
        facts.append(Fact(label="If it is intended", text=f"nighttrain alerts accept {alert.id}"))
    return Item(heading=alert.text, facts=facts)


def _causes(alert: Alert) -> list[Fact]:
    """The differences come with the likelier causes first."""
    commits = alert.commits
    causes = [str(one) for one in alert.differences if not (commits and one.what in SAID_BY_COMMITS)]
    if len(causes) > MOST_DIFFERENCES:
        causes[MOST_DIFFERENCES:] = [count(len(causes) - MOST_DIFFERENCES, "more difference")]
    if commits:
        causes.append(str(commits))
    unknown = "unknown, because nothing that is recorded differs from the last good run"
    facts = [Fact(label="Probable cause", text="; ".join(causes) or unknown)]
    if commits:
        facts += [Fact(label=one.id, text=str(one), url=one.url) for one in commits.newest[:MOST_COMMITS]]
        if commits.url and (commits.count > MOST_COMMITS or not commits.newest):
            facts.append(Fact(label="All changes", text=commits.url, url=commits.url))
    return facts


def _footer(record: RunRecord, has_report_link: bool) -> str:
    run_id = short_id(record.run_id)
    stages = "  ".join(f"{MARKS.get(stage.status, '–')} {stage.name}" for stage in record.stages)
    run = [
        f"Run {run_id}" + (f", attempt {record.attempt}" if record.attempt > 1 else ""),
        f"{utc(record.started_at):%Y-%m-%d %H:%M} UTC",
        duration(record.seconds),
        *(tag for tag in caveats(record) if tag != "emulated"),
    ]
    report = "" if has_report_link else f"To write the report, run: nighttrain report {run_id}"
    return "\n".join(filter(None, [_safe(stages), " · ".join(run), report]))


def _text(title: str, items: list[Item], footer: str, links: Mapping[str, str]) -> str:
    """If it is too long, the items are cut, and never the links."""
    ending = "\n".join([footer, *(f"{label}: {url}" for label, url in links.items())])
    news = "\n\n".join([title, *map(str, items)])
    if len(news) > (room := max(LONGEST_TEXT - len(ending), LONGEST_SUBJECT + LONGEST_LINE) - 4):
        news = news[:room].rpartition("\n")[0].rstrip() + "\n…"
    return f"{news}\n\n{ending}"
