"""All that has been seen of a running job: its output, its processes, and how its commands ended."""

import contextlib
import re
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

import yaml
from pydantic import ValidationError

from nighttrain.cluster.scripts.node import Update
from nighttrain.cluster.scripts.status import ProcessStatus
from nighttrain.common.redaction import redact
from nighttrain.common.text import without_terminal_codes

LAST_LINES = 12
LARGEST_LOG = 20 << 20
_FORWARDED = re.compile(r"\((?P<sender>raylet|autoscaler|[^()]*?(?= ?pid=\d))[^)]*\) ")
"""How Ray starts a line that it forwards from a worker, a raylet or the autoscaler."""

Source = int | None
"""A rank, or None for the command that runs once."""


@dataclass
class Observations:
    started_at: float
    ended_at: float = 0
    """When the last command was seen to have ended."""
    rank_nodes: dict[int, str] = field(default_factory=dict)
    """Of the ranks that we launched."""
    processes: dict[tuple[str, int], ProcessStatus] = field(default_factory=dict)
    exits: dict[Source, int] = field(default_factory=dict)
    """In the order in which they were seen."""
    values: defaultdict[Source, dict[str, object]] = field(default_factory=lambda: defaultdict(dict))
    """The last of each metric that was reported or printed."""
    forwarded_values: dict[str, object] = field(default_factory=dict)
    """Those that Ray's workers printed, as far as Ray has forwarded them."""
    last_lines: defaultdict[Source, deque[str]] = field(default_factory=lambda: defaultdict(_last_lines))
    workers_lines: defaultdict[int, deque[str]] = field(default_factory=lambda: defaultdict(_last_lines))
    """The last that Ray has forwarded from each of its workers, by process id."""
    last_line: str = ""
    logged: int = 0

    @property
    def ranks(self) -> list[ProcessStatus]:
        return [process for process in self.processes.values() if process.is_rank]

    @property
    def missing_hooks(self) -> dict[str, str]:
        return {hook: purpose for one in self.processes.values() for hook, purpose in one.missing_hooks.items()}

    @property
    def notes(self) -> list[str]:
        changes = dict.fromkeys(note for process in self.processes.values() for note in process.notes)
        moved = [f"Not observed: {purpose}. A hook has moved: {hook}" for hook, purpose in self.missing_hooks.items()]
        return [*changes, *moved]

    def add(self, node: str, update: Update) -> bool:
        """Writes the output to the job's log. Returns whether the script has shown that it is alive."""
        is_alive, had_ended = bool(update.statuses), set(self.exits)
        for line in update.statuses:
            with contextlib.suppress(ValidationError):  # cut short by a full disk
                self._add_status(ProcessStatus.model_validate_json(line))
        for source, text in update.lines:
            is_alive |= self._add_line(source, without_terminal_codes(text).rstrip(), is_redrawn=text.endswith("\r"))
        self.exits |= update.exits
        self.rank_nodes |= dict.fromkeys(update.ranks, node)
        self.ended_at = time.time() if self.exits.keys() != had_ended else self.ended_at
        return is_alive

    def _add_status(self, status: ProcessStatus) -> None:
        self.processes[status.node, status.pid] = status
        for line in status.lines:
            self.values[status.rank] |= _values_in(line)
        if status.values:
            self.values[status.rank] |= status.values

    def _add_line(self, source: Source, text: str, is_redrawn: bool) -> bool:
        if not text:
            return False
        forwarded = _FORWARDED.match(text) if source is None else None
        if found := _values_in(text):
            (self.forwarded_values if forwarded else self.values[source]).update(found)
        shown = redact(text if source is None else f"[rank {source}] {text}")
        if not is_redrawn:  # the log gets only the final state of a progress bar
            self.last_lines[source].append(shown)
            if forwarded and (pid := re.search(r"pid=(\d+)", forwarded[0])):
                self.workers_lines[int(pid[1])].append(shown)
            self._log(shown)
        if forwarded and self._is_chatter(forwarded["sender"]):
            return False
        self.last_line = shown
        return True

    def _is_chatter(self, sender: str) -> bool:
        """Ray goes on logging while the ranks hang, or wait for nodes that never come."""
        if any(rank.trainer and not rank.has_ended for rank in self.ranks):
            return sender != "RayTrainWorker"
        return sender in ("raylet", "autoscaler", "TrainController")

    def _log(self, line: str) -> None:
        if self.logged <= LARGEST_LOG:
            print(line, flush=True)
            self.logged += len(line) + 1
            if self.logged > LARGEST_LOG:
                print(f"The output is over {LARGEST_LOG >> 20} MiB. Of the rest, only the last lines are kept.")

    def finish_log(self) -> None:
        if self.logged > LARGEST_LOG:
            print(*(line for lines in self.last_lines.values() for line in lines), sep="\n")


def _last_lines() -> deque[str]:
    return deque(maxlen=LAST_LINES)


def _values_in(line: str) -> dict[str, object]:
    """Of a line that ends with a JSON object or a Python dict. Both are YAML, and this loader leaves values as text."""
    start = re.search(r"""\{\s*["']""", line) if line.endswith("}") else None
    with contextlib.suppress(yaml.YAMLError, RecursionError):
        if start and isinstance(found := yaml.load(line[start.start() :], yaml.CBaseLoader), dict):
            return found
    return {}
