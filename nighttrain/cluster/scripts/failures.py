"""Finds what failed first among a job's processes, where in the script, and whose fault it was."""

import linecache
import re
import signal
from pathlib import Path
from traceback import FrameSummary

from nighttrain.cluster.scripts.observations import Observations
from nighttrain.cluster.scripts.status import ProcessError, ProcessStatus
from nighttrain.common.redaction import redact
from nighttrain.common.user_code import frame_text, is_own_file
from nighttrain.errors import FailureKind, is_gpu_fault, names_lost_peer
from nighttrain.record import MOST_FRAMES, Failure

LONGEST_MESSAGE = 600
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # as Python and as a shell report it
_FRAME = re.compile(r'File "([^"]+)", line (\d+)(?:,? in (.+))?')


def first_failure(seen: Observations, node_names: dict[str, str]) -> Failure | None:
    """When one rank fails, the others lose their peer and the driver raises. Theirs is not the error to show."""
    errors = sorted(((one.error, one) for one in seen.processes.values() if one.error), key=lambda pair: pair[0].at)
    lost_peers = [pair for pair in errors if names_lost_peer(pair[0].types, pair[0].message)]
    named_by_train = {rank for error, _ in errors for rank in error.failed_ranks}
    causes = [pair for pair in errors if pair not in lost_peers and not pair[0].failed_ranks]
    unexplained = {source: code for source, code in seen.exits.items() if code}
    for _, process in errors:
        unexplained.pop(process.rank, None)
    vanished = [rank for rank in seen.ranks if not rank.has_ended and (rank.trainer or rank.is_launched)]
    vanished.sort(key=lambda rank: rank.rank not in named_by_train)
    gpu_faults = [pair for pair in errors if is_gpu_fault(pair[0].message) and not pair[0].failed_ranks]

    if gpu_faults:
        failure = _raised(*gpu_faults[0], "infrastructure", node_names).blaming_gpu(gpu_faults[0][0].gpu or "a GPU")
    elif causes:
        failure = _raised(*causes[0], "user code", node_names)
    elif unexplained:
        source, code = next(iter(unexplained.items()))
        who = "the command" if source is None else f"rank {source}"
        node = None if source is None else node_names.get(seen.rank_nodes[source])
        kind: FailureKind = "infrastructure" if code in KILLED else "user code"
        failure = Failure(kind=kind, message=f"{who} {_ended_with(code)}", rank=source, node=node)
        if any(map(is_gpu_fault, seen.last_lines.get(source, []))):  # NCCL's watchdog prints it, and aborts
            failure = failure.blaming_gpu("a GPU")
    elif vanished:
        rank = vanished[0]
        message = f"{rank.name} died after {rank.steps:,} steps. It was killed or it crashed, or its node did"
        failure = Failure(kind="infrastructure", message=message, rank=rank.rank, node=node_names.get(rank.node))
    elif errors:
        failure = _raised(*(lost_peers or errors)[0], "infrastructure", node_names)
    else:
        return None
    if not any(seen.exits.values()):
        failure.message = f"the command exited with 0, but {failure.message}"
    failure.log_end = _last_lines_of(failure.rank, seen)
    return failure


def _last_lines_of(rank: int | None, seen: Observations) -> list[str]:
    """A Ray worker's lines are mixed with the others' aftermath, and its last may not be forwarded in time."""
    for worker in seen.processes.values():
        if rank is not None and worker.rank == rank and worker.error and not worker.is_launched:
            lines, error = list(seen.workers_lines[worker.pid]), redact(worker.error.message.partition("\n")[0])
            return lines if any(error in line for line in lines) else [*lines, error]
    return list(seen.last_lines.get(rank) or seen.last_lines[None])


def _raised(error: ProcessError, process: ProcessStatus, kind: FailureKind, node_names: dict[str, str]) -> Failure:
    frames = own_frames_in(error.traceback)[-MOST_FRAMES:]
    place = "".join(f" ({Path(one.filename).name}, line {one.lineno})" for one in frames[-1:])
    who = "" if process.rank is None else f"rank {process.rank}: "
    if "ControllerError" in error.types:  # Train could not start its workers
        kind = "infrastructure"
    return Failure(
        kind=kind,
        message=f"{who}{' '.join(error.message.split()):.{LONGEST_MESSAGE}}{place}",
        traceback=error.traceback,
        frames=[frame_text(frame) for frame in frames],
        rank=process.rank,
        node=node_names.get(process.node),
    )


def _ended_with(code: int) -> str:
    if code in KILLED:
        return "was killed by SIGKILL, most often a sign that the node ran out of memory"
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}" + (": a program was not found" if code == 127 else "")


def frames_in(text: str) -> list[FrameSummary]:
    """Of a traceback, or of a stack as faulthandler writes it. The head has each node's files at the same paths."""
    return [
        FrameSummary(file, int(line), function or "<module>", line=linecache.getline(file, int(line)).strip())
        for file, line, function in _FRAME.findall(text)
    ]


def own_frames_in(text: str) -> list[FrameSummary]:
    return [frame for frame in frames_in(text) if is_own_file(frame.filename)]


def stack_of(dump: str) -> tuple[str, ...]:
    """The script's own frames in the thread that runs it, outermost first, and then the call in which it waits."""
    threads = [frames_in(thread)[::-1] for thread in dump.split("\n\n")]
    for frames in reversed(threads):  # faulthandler writes the oldest thread last
        if own := [frame for frame in frames if is_own_file(frame.filename)]:
            innermost = [] if frames[-1] is own[-1] else frames[-1:]
            return tuple(map(frame_text, [*own[-MOST_FRAMES:], *innermost]))
    return tuple(map(frame_text, threads[-1][-MOST_FRAMES:]))
