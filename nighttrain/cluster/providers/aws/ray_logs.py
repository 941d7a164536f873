"""Reads failures out of the logs of Ray's launcher and autoscaler. Their wording is private to Ray.

Ray's APIs say that a launch failed, but not why: autoscaler v2 writes EC2's answer only to its log.
"""

import re
from collections import Counter

from nighttrain.cluster.providers.aws.errors import ErrorResponse
from nighttrain.common.text import without_terminal_codes

_LOGS = "/tmp/ray/session_latest/logs/monitor"
_FAILURES = "Failed to launch|Ray installation failed|An error occurred"
SHOW_FAILURES = f"grep -hE '{_FAILURES}' {_LOGS}.err {_LOGS}.log | tail -n 200"
SHOW_LOG = f"for file in {_LOGS}.log {_LOGS}.err {_LOGS}.out; do grep -v 'empty legacy field' $file | tail -n 300; done"
SETUP_ATTEMPTS = 3  # then the autoscaler replaces the instance, and so on for ever

_REFUSAL = re.compile(r"Node Launch Exception \(([\w.]+)\): (.*)")
_DENIAL = re.compile(r"An error occurred \((UnauthorizedOperation)\) when (calling the DescribeInstances .*)")
_FAILED_TAG = re.compile(r"An error occurred \(([\w.]+)\) when (calling the CreateTags .*)")
_WORKER_REFUSAL = re.compile(r"Failed to launch \d+ nodes of type (\S+): (.*)")
_FAILED_SETUP = re.compile(r"Ray installation failed on instance (i-\w+)")
_LOG_PREFIX = re.compile(r"^\d{4}-\d\d-\d\d [\d:,]+\s+\w+ \S+ -- ")


def head_error(launcher_log: str) -> ErrorResponse | None:
    match = _REFUSAL.search(launcher_log) or _FAILED_TAG.search(launcher_log)
    return ErrorResponse(*match.groups()) if match else denial(launcher_log)


def denial(log: str) -> ErrorResponse | None:
    """Of the call without which Ray sees no node at all."""
    match = _DENIAL.search(log)
    return ErrorResponse(*match.groups()) if match else None


def has_head(launcher_log: str) -> bool:
    return "Launched a new head node" in launcher_log


def is_waiting_for_ssh(launcher_log: str) -> bool:
    return "SSH still not available" in launcher_log and "Updating cluster configuration" not in launcher_log


def worker_errors(autoscaler_log: str) -> dict[str, ErrorResponse]:
    """The latest for each node type. One without an answer from EC2, such as a timeout, counts as an outage."""
    errors = {}
    for node_type, reason in _WORKER_REFUSAL.findall(autoscaler_log):
        match = _REFUSAL.search(reason)
        errors[node_type] = ErrorResponse(*match.groups()) if match else ErrorResponse("InternalError", reason)
    return errors


def abandoned_instances(autoscaler_log: str) -> list[str]:
    failures = Counter(_FAILED_SETUP.findall(autoscaler_log))
    return [instance for instance, count in failures.items() if count >= SETUP_ATTEMPTS]


def log_tail(log: str, count: int = 12) -> str:
    """What a node's own commands printed comes before the launcher's report of their failure."""
    before_report = re.split(r"New status: \S*update-failed", without_terminal_codes(log))[0]
    lines = [_LOG_PREFIX.sub("", line).strip()[:300] for line in before_report.splitlines()]
    return "\n".join([line for line in lines if line and not re.search(r"\[LogTimer=|^Full command is", line)][-count:])
