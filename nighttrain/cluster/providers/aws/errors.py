"""Why AWS said no, in words that name the fix and repeat nothing from a cluster file."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from nighttrain.cluster.files import ClusterFile
from nighttrain.errors import InfrastructureError, InputError, NighttrainError

Cause = Literal["no capacity", "a quota", "a missing permission", "no valid credentials", "a bad request", "an outage"]

# The first pattern that is found in the error's code decides.
_CAUSES: dict[Cause, str] = {
    "an outage": r"^(Unreachable|RequestLimit|Throttl|(Server)?Internal|(Service)?Unavailable|\d*$)|InstanceID.Not",
    "no capacity": r"Capacity(Exceeded)?$|^(SpotMaxPriceTooLow|InsufficientFreeAddresses)",
    "a quota": r"(Limit|Count)Exceeded",
    "a missing permission": r"^(Unauthorized[OA]|AccessDenied|OperationNotPermitted|OptInRequired)|ServiceLinkedRole",
    "no valid credentials": r"Credential|Token|SSO|Login|^(AuthFailure|RequestExpired|ProfileNotFound|Signature)",
}
_FIXES: dict[Cause, str] = {
    "no capacity": "Add subnets in other zones to aws.subnets, choose another instance type, or set aws.spot=false",
    "a quota": "Ask for more in the Service Quotas console, or launch fewer nodes",
    "a missing permission": "Compare the IAM policies with those in docs/aws.md",
    "no valid credentials": "Log in, or set AWS_PROFILE; `aws sts get-caller-identity` must work here",
    "a bad request": "Correct the aws settings or the cluster file",
    "an outage": "Try again",
}
_PUBLIC_VALUE = re.compile(r"(ami|subnet|sg)-[0-9a-f]{8,17}")
_PUBLIC_KEYS = ("InstanceType", "ResourceType", "DeviceName", "HttpTokens")
_SHORTEST_SECRET = 6


class ErrorResponse(NamedTuple):
    code: str
    message: str

    @property
    def cause(self) -> Cause:
        return next((cause for cause, pattern in _CAUSES.items() if re.search(pattern, self.code)), "a bad request")

    def to_exception(self, action: str) -> NighttrainError:
        message = self.message.partition("Encoded authorization failure message")[0].strip().rstrip(".")
        is_transient = self.cause in ("no capacity", "a quota", "an outage")  # a quota frees up as instances end
        kind = InfrastructureError if is_transient else InputError
        return kind(f"could not {action}: {self.cause} ({self.code}: {message}). {_FIXES[self.cause]}.")


def mask_node_configs(text: str, file: ClusterFile) -> str:
    """A file's node configs may hold values from the environment, and AWS and Ray quote what they are sent."""
    values = set(_private_values([file.head.node_config, *(group.node_config for group in file.groups)]))
    for value in sorted(values - {group.name for group in file.groups}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(value)}(?!\w)", "…", text)
    return text


def _private_values(content: Any) -> Iterator[str]:
    if isinstance(content, dict):
        yield from _private_values([value for key, value in content.items() if key not in _PUBLIC_KEYS])
    elif isinstance(content, list):
        for item in content:
            yield from _private_values(item)
    elif isinstance(content, str) and not _PUBLIC_VALUE.fullmatch(content):
        yield from (line for line in map(str.strip, content.splitlines()) if len(line) >= _SHORTEST_SECRET)


@contextlib.contextmanager
def redacting(file: ClusterFile) -> Iterator[None]:
    try:
        yield
    except NighttrainError as error:
        raise type(error)(mask_node_configs(str(error), file)) from None
