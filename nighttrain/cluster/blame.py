"""Finds the root cause among the errors that Ray passes up, and whose fault it was."""

import re

from ray.exceptions import RayError, RayTaskError

from nighttrain.errors import FailureKind
from nighttrain.record import Failure

# What Gloo and NCCL raise, as plain RuntimeErrors, on the ranks that outlive a dead one.
_LOST_PEER = re.compile(r"gloo|nccl|connection (closed|reset)|broken pipe", re.IGNORECASE)


class Failed(Exception):
    """Carries a failure between processes whole; a pickled exception would lose its traceback."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return self.failure.message


def is_lost_peer(error: BaseException) -> bool:
    is_torch_distributed = any(cls.__name__ == "DistError" for cls in type(error).__mro__)
    return is_torch_distributed or (type(error) is RuntimeError and bool(_LOST_PEER.search(str(error))))


def failure_of(error: BaseException, otherwise: FailureKind = "check") -> Failure:
    root = error
    while isinstance(root, RayTaskError):
        root = root.cause
    if isinstance(root, Failed):
        return root.failure
    is_infrastructure = isinstance(root, RayError | OSError) or is_lost_peer(root)
    failure = Failure.of(root, "infrastructure" if is_infrastructure else otherwise)
    if root is not error:
        failure.traceback = str(error)  # the remote frames
    return failure
