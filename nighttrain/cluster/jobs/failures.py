"""Finds the root cause among the errors that Ray passes up, and whose fault it was."""

from ray.exceptions import RayError, RayTaskError

from nighttrain.errors import FailureKind, is_lost_peer
from nighttrain.record import Failure


class Failed(Exception):
    """Carries a failure between processes whole; a pickled exception would lose its traceback."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return self.failure.message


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
