"""The four kinds of failure. Only an infrastructure failure is worth a retry."""

from typing import ClassVar, Literal

FailureKind = Literal["input", "infrastructure", "check", "user code"]


class NighttrainError(Exception):
    """A failure whose message names its cause, so that it can be shown without a traceback."""

    kind: ClassVar[FailureKind]


class InputError(NighttrainError):
    """Settings, data or a file that the user has to change."""

    kind = "input"


class InfrastructureError(NighttrainError):
    """A node, the network or storage let us down."""

    kind = "infrastructure"


class CheckError(NighttrainError):
    """Work was done, and its result is wrong."""

    kind = "check"


class UserCodeError(NighttrainError):
    """The user's own model or function failed."""

    kind = "user code"
