"""What the judge made of a run, as its record keeps it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from nighttrain.common.run_ids import short_id
from nighttrain.common.text import count

Kind = Literal["regression", "improvement", "limit", "vanished", "missed", "unverified"]
Confirmation = Literal["confirmed", "not reproduced", "not rerun"]
State = Literal["open", "noted", "suspect", "recovered", "accepted"]
"""Only an open alert is carried to the next night. An improvement or a missed night is noted; a suspect is listed and
not sent, since its rerun was normal, or it had none and the next night must tell."""

MOST_DIFFERENCES_SHOWN = 6


class Difference(BaseModel):
    what: str
    before: str
    after: str
    at: datetime | None = None
    """Set if it came a little before or after the first bad night, which is not sharp for a small change."""

    def __str__(self) -> str:
        return f"{self.what} {self.before} → {self.after}" + (f" (on {self.at:%Y-%m-%d})" if self.at else "")


class Commit(BaseModel):
    id: str
    subject: str
    url: str = ""
    is_removed: bool = False
    """The good run had it and the bad run has not, as after a reset or a change of branch."""

    def __str__(self) -> str:
        return f"{self.subject} (removed)" if self.is_removed else self.subject


class CommitRange(BaseModel):
    before: str
    after: str
    url: str = ""
    """The repository's page that compares the two."""
    count: int = 0
    """0 if the checkout does not have both ends, as in a shallow clone."""
    newest: list[Commit] = []
    bisect: list[str] = []
    """The shell commands that find the first bad one, if there are several."""

    def __str__(self) -> str:
        return f"{count(self.count, 'commit') if self.count else 'the commits'} from {self.before} to {self.after}"


class Member(BaseModel):
    """One of the series in an alert."""

    series: str
    before: float
    """Its level before the change; for a limit, the limit."""
    unit: str | None = None
    noise: float = 0.0
    """Its deviation from night to night, in its own unit."""
    since: str = ""
    """The run from which its present level counts."""


class Alert(BaseModel):
    id: str
    """The same on every night that lists this alert."""
    kind: Kind
    state: State = "open"
    new: bool = True
    """It was raised tonight, or has recovered tonight."""
    stage: str = ""
    group: str = ""
    title: str
    series: str = ""
    """The series that the title and the size describe."""
    size: float | None = None
    """The relative change of the value: -0.5 is half as much. None where there is no level, or the level was 0."""
    members: list[Member] = []
    first_bad_at: datetime
    first_bad_run: str = ""
    last_good_run: str = ""
    raised_at: datetime
    confirmation: Confirmation = "not rerun"
    rerun: str = ""
    """What the rerun measured."""
    differences: list[Difference] = []
    """Between the last good run and the first bad one."""
    commits: CommitRange | None = None
    """Between the same two runs, if the project is a git repository and its commit changed."""
    finer: str = ""
    """The finer metric that moved with it."""

    @property
    def fails_the_run(self) -> bool:
        return self.state == "open" and self.kind in ("regression", "limit")

    @property
    def text(self) -> str:
        """One line."""
        heading = {"recovered": "Recovered", "accepted": "Accepted", "suspect": "Suspect"}.get(self.state)
        if heading is None:
            limit = "Limit broken" if self.members else "Limit not applied"
            heading = {"limit": limit, "missed": "Never ran"}.get(self.kind, self.kind.capitalize())
        checked = self.kind in ("regression", "limit") and self.state in ("open", "suspect") and self.members
        where = f" in {self.group}" if self.group else ""
        still = ", still open" if self.state == "open" and not self.new else ""
        return f"{heading}{where}{still}: {self.title}" + (f" ({self.confirmation})" if checked else "")

    def details(self) -> list[str]:
        if self.kind == "unverified":
            return [
                "It stays listed until a later run passes every stage. "
                f"To dismiss it: nighttrain alerts accept {self.id}"
            ]
        if self.kind == "missed" or self.state in ("recovered", "accepted"):
            return []
        if self.state == "suspect":
            return [f"Rerun: {self.rerun}" if self.rerun else "It becomes an alert if the next run shows it too."]
        shown = [str(one) for one in self.differences[:MOST_DIFFERENCES_SHOWN]]
        if more := len(self.differences) - len(shown):
            shown.append(f"{more} more")
        since = f"Since {self.first_bad_at:%Y-%m-%d %H:%M} UTC, run {short_id(self.first_bad_run)}"
        lines = [since + (f". Rerun: {self.rerun}" if self.rerun else "")]
        if self.last_good_run:
            lines.append(
                f"Differs from run {short_id(self.last_good_run)}: {'; '.join(shown) or 'nothing that is recorded'}"
            )
        if self.commits:
            lines += [f"Commit {one.id}: {one}" for one in self.commits.newest[:MOST_DIFFERENCES_SHOWN]]
        if self.commits and self.commits.bisect:
            lines += ["To find the first bad commit:", *(f"  {command}" for command in self.commits.bisect)]
        if self.finer:
            lines.append(f"Moved with it: {self.finer}")
        if self.state == "open" and self.kind != "limit":
            lines.append(f"If it is intended: nighttrain alerts accept {self.id}")
        return lines


class Verdict(BaseModel):
    summary: str = ""
    alerts: list[Alert] = []
    judged: int = 0
    """How many series had enough history."""
    too_young: int = 0
    """How many had not."""
    detectable: dict[str, float] = {}
    """For each judged series, the smallest lasting relative change that the detector would find."""
    notes: list[str] = []

    @property
    def news(self) -> list[Alert]:
        """What goes out with tonight's notification."""
        return [alert for alert in self.alerts if alert.new and alert.state in ("open", "noted", "recovered")]

    @property
    def has_regression(self) -> bool:
        """True on every night until it recovers or is accepted, not only on the first."""
        return any(alert.fails_the_run for alert in self.alerts)

    def lines(self) -> list[str]:
        """The summary, then each alert with its details indented, then the notes."""
        lines = [self.summary]
        for alert in self.alerts:
            lines += [alert.text, *(f"  {detail}" for detail in alert.details())]
        return lines + self.notes
