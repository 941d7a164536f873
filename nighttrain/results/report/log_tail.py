"""The last lines that a failed stage printed."""

import contextlib
import re

from nighttrain.common.home import home
from nighttrain.common.redaction import redact
from nighttrain.common.text import printable, without_terminal_codes
from nighttrain.errors import NighttrainError
from nighttrain.record import CLUSTER_LOG_HEADING, RunRecord, StageResult
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.storage import Location

MOST_LINES = 30
LONGEST_LINE = 300
MOST_BYTES = 2**20


def log_tail(record: RunRecord, stage: StageResult, storage: Location) -> str:
    """Empty if the log is gone. Only the run's own folders are read, whatever path its record names."""
    if stage.failure and stage.failure.log_end:  # these are the failed rank's own, without the others' aftermath
        return _last_lines("\n".join(stage.failure.log_end))
    name = stage.log.rpartition("/")[2]
    attempts = [Attempt(run_folder(storage, record.run_id), number) for number in range(record.attempt, 0, -1)]
    folders = [*(attempt.folder / "logs" for attempt in attempts), Location(uri=str(home() / "logs" / record.run_id))]
    for folder in folders if name else []:
        with contextlib.suppress(OSError, NighttrainError):
            return _last_lines(_end_of(folder / name))
    return ""


def _end_of(file: Location) -> str:
    with file.filesystem.open_input_file(file.path) as opened:
        start = max(0, opened.size() - MOST_BYTES)
        opened.seek(start)
        text = bytes(opened.read()).decode(errors="replace")
    return re.sub(r"\A[^\r\n]*", "", text) if start else text  # half of a secret would not be recognised


def _last_lines(text: str) -> str:
    own = redact(without_terminal_codes(text.rsplit(CLUSTER_LOG_HEADING, 1)[0]))
    # A progress bar draws itself again after each carriage return, and a terminal shows only the last drawing.
    lines = [line.rstrip().rpartition("\r")[2] for line in own.rstrip().split("\n")[-MOST_LINES:]]
    return printable("\n".join(line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}…" for line in lines))
