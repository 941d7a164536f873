"""The four kinds of failure. Only an infrastructure failure is worth a retry."""

import re
from typing import ClassVar, Literal

from nighttrain.common.redaction import redact

LONGEST_MESSAGE = 3000
FailureKind = Literal["input", "infrastructure", "check", "user code"]


class NighttrainError(Exception):
    """A failure whose message names its cause, so that it can be shown without a traceback."""

    kind: ClassVar[FailureKind]


class InputError(NighttrainError):
    """Settings, data or a file that the user has to change."""

    kind = "input"

    def __str__(self) -> str:
        """Messages quote the input, which can be of any length."""
        message = super().__str__()
        if len(message) <= LONGEST_MESSAGE:
            return message
        message = redact(message)  # half a secret could no longer be recognised
        return f"{message[:500]} … {message[-500:]}"


class Unreachable(InputError):
    """A server that the settings name does not answer."""


class InfrastructureError(NighttrainError):
    """A node, the network or storage let us down."""

    kind = "infrastructure"


class CheckError(NighttrainError):
    """Work was done, and its result is wrong."""

    kind = "check"


class UserCodeError(NighttrainError):
    """The user's own model or function failed."""

    kind = "user code"


def is_gpu_fault(message: str) -> bool:
    """Whether CUDA or the driver blames the hardware. An illegal address or a failed launch may be the code's doing."""
    faults = (
        r"uncorrectable (ECC|NVLink) error|cudaError(ECCUncorrectable|NvlinkUncorrectable|Contained)"
        r"|over nvlink or a hardware error|\bXid:? (\d|\(PCI)|fallen off the bus|GPU is lost"
    )
    return bool(re.search(faults, message))


def gpu_fault_behind(error: BaseException) -> BaseException | None:
    """The innermost error that blames a GPU, however often it was wrapped. torch raises these as RuntimeErrors."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    return next((one for one in reversed(chain) if isinstance(one, RuntimeError) and is_gpu_fault(str(one))), None)


def is_lost_peer(error: BaseException) -> bool:
    """Whether this is what torch.distributed raises on the ranks that outlive a dead one."""
    return names_lost_peer([cls.__name__ for cls in type(error).__mro__], str(error))


def names_lost_peer(types: list[str], message: str) -> bool:
    """The same for an error of another process, given the names of its class and that class's bases."""
    is_from_a_back_end = re.search(r"gloo/|NCCL|Connection (closed|reset) by", message)
    return "DistError" in types or (types[0] == "RuntimeError" and bool(is_from_a_back_end))
