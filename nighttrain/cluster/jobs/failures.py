"""Finds the root cause among the errors that Ray passes up, and whose fault it was."""

from ray.exceptions import RayError, RayTaskError

from nighttrain.cluster.gpus import Gpu
from nighttrain.cluster.jobs.nodes import this_node_name
from nighttrain.errors import FailureKind, gpu_fault_behind, is_lost_peer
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
    fault = gpu_fault_behind(root)
    is_infrastructure = fault or isinstance(root, RayError | OSError) or is_lost_peer(root)
    failure = Failure.of(fault or root, "infrastructure" if is_infrastructure else otherwise)
    if root is not error:
        failure.traceback = str(error)  # the remote frames
    return failure


def failure_here(error: BaseException, gpu: Gpu | None) -> Failure:
    """Of a worker, with its node. `gpu` has to be described beforehand, since a broken one may not answer."""
    failure = failure_of(error)
    if failure.node:  # it comes from another worker
        return failure
    failure.node = this_node_name()
    if gpu_fault_behind(error) and not isinstance(error, RayError):  # Ray's would be of another worker's GPU
        return failure.blaming_gpu(str(gpu or "a GPU"))
    return failure
