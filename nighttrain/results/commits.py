"""The commits behind an alert, read from the project's checkout. Nothing here contacts the remote."""

import glob
import json
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from nighttrain.common.git import ask_git
from nighttrain.common.redaction import redact
from nighttrain.common.verdict import Alert, Commit, CommitRange, Verdict

MOST_COMMITS = 20
LONGEST_SUBJECT = 200
_REMOTE = re.compile(
    r"(?:(?P<web>https?)://(?:[^/]*@)?(?P<server>[\w.-]+(?::\d+)?)/"  # a login in the URL is left behind
    r"|(?:ssh|git)://(?:[^/]*@)?(?P<host>[\w-]+(?:\.[\w-]+)+)(?::\d+)?/"
    r"|(?:[\w.-]+@)?(?P<scp_host>[\w-]+(?:\.[\w-]+)+):(?!/))"  # a name without a dot is an alias of ssh's
    r"(?P<path>[\w./~%-]+?)(?:\.git)?/?"
)


def current_commit(folder: Path) -> str | None:
    """It ends in -dirty if a tracked file has changes that are not committed."""
    commit = ask_git(folder, "rev-parse", "--short=12", "HEAD")
    return f"{commit}-dirty" if commit and ask_git(folder, "status", "--porcelain", "--untracked-files=no") else commit


def add_commits(verdict: Verdict, folder: Path, comparing: Callable[[str], str] | None = None) -> None:
    """The record keeps them, so that a report can be written on a machine without the repository.

    `comparing` gives the `nighttrain ab` command that runs a stage.
    """
    for alert in verdict.alerts:
        if alert.commits is None and (ends := _ends(alert)):
            alert.commits = _between(folder, *ends)
            if comparing and alert.commits.count > 1 and alert.fails_the_run and alert.series and alert.size:
                alert.commits.bisect = _bisect(folder, *ends, comparing(alert.stage), alert.series, alert.size)


def _bisect(folder: Path, good: str, bad: str, command: str, series: str, size: float) -> list[str]:
    """A margin halfway between the good level and the bad one tells them apart soonest."""
    margin = max(0.001, min(abs(size) / 2, 0.5))
    settings = [
        "--set",
        f"ab.metrics={json.dumps(glob.escape(series), ensure_ascii=False)}",
        "--set",
        f"ab.margin={margin:.2g}",
    ]
    command = f"{command} {shlex.join(['--a', good, *settings])}"
    if inside := ask_git(folder, "rev-parse", "--show-prefix"):  # git runs it at the top
        command = shlex.join(["sh", "-c", f"cd {shlex.quote(f'./{inside}')} || exit 125; {command}"])
    return [f"git bisect start {bad} {good}", f"git bisect run {command}", "git bisect reset"]


def _ends(alert: Alert) -> tuple[str, str] | None:
    """The first bad night of a small change is not certain, so the commit may have changed on several nights."""
    changes = [one for one in alert.differences if one.what == "git commit"]
    if not changes:
        return None
    changes.sort(key=lambda one: one.at or alert.first_bad_at)
    before, after = changes[0].before.removesuffix("-dirty"), changes[-1].after.removesuffix("-dirty")
    are_commits = all(re.fullmatch(r"[0-9a-f]{7,64}", end) for end in (before, after))
    return (before, after) if are_commits and before != after else None


def _between(folder: Path, before: str, after: str) -> CommitRange:
    site = repository_url(
        ask_git(folder, "ls-remote", "--get-url") or ask_git(folder, "remote", "get-url", "origin") or ""
    )
    is_bitbucket = site.startswith("https://bitbucket.org/")
    options = ["--no-merges", "--no-show-signature", "--left-right", "--format=%m %H %s"]
    log = os.fsencode(ask_git(folder, "log", *options, f"{before}...{after}", "--") or "").decode(errors="replace")
    lines = [line for line in log.split("\n") if line]
    newest = []
    for line in lines[:MOST_COMMITS]:
        side, sha, subject = f"{line} ".split(" ", 2)
        url = site and f"{site}/{'commits' if is_bitbucket else 'commit'}/{sha}"
        subject = redact(subject.strip())[:LONGEST_SUBJECT] or "(no subject)"
        newest.append(Commit(id=sha[:7], subject=subject, url=url, is_removed=side == "<"))
    url = f"{site}/compare/{before}...{after}" if site and not is_bitbucket else ""
    return CommitRange(before=before[:7], after=after[:7], url=url, count=len(lines), newest=newest)


def repository_url(remote: str) -> str:
    """The web address of a git remote. It is empty for a remote that has none, such as a folder."""
    if not (found := _REMOTE.fullmatch(remote)):
        return ""
    host = found["server"] or found["host"] or found["scp_host"]
    return f"{found['web'] or 'https'}://{host}/{found['path']}"
