"""The list of checks. Each takes the device, raises if it fails, and returns its figures."""

import importlib.util
import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Literal, NamedTuple

import torch

from nighttrain.cluster.gpus import gpu_uuid
from nighttrain.cluster.loopback import loopback_interface
from nighttrain.errors import CheckError, InputError
from nighttrain.health import report
from nighttrain.health.nvml import read_gpu
from nighttrain.health.work import WORK
from nighttrain.selftest import copies, sharding, training, transport
from nighttrain.train.learner import choose_precision


class Check(NamedTuple):
    run: Callable[[torch.device], dict[str, float]]
    shows: str
    on_cpu: str | None
    """What it shows without a GPU; None if nothing."""


def health(device: torch.device) -> dict[str, float]:
    figures = {report.WORK[name].metric.removeprefix("health."): work(device) for name, work in WORK.items()}
    if device.type == "cuda" and importlib.util.find_spec("pynvml"):
        found = read_gpu(gpu_uuid(device))
        if faults := list(found.faults()):
            raise CheckError("; ".join(faults))
        figures |= {name: value for name, value in found if type(value) is int}
    return figures


CHECKS = {
    "snapshot": Check(
        copies.snapshot, "a snapshot waits for the busy stream, and keeps its step", "a snapshot keeps its step"
    ),
    "random": Check(
        training.random_state, "every generator is restored, the GPU's too", "the CPU's generators are restored"
    ),
    "normalizer": Check(
        copies.normalizer, "prefetched batches equal the CPU's", "prefetched batches equal plain arithmetic"
    ),
    "resume": Check(
        training.resume, "DDP over NCCL resumes to the same weights", "DDP over Gloo resumes to the same weights"
    ),
    "transport": Check(
        transport.cuda_transport, "cuda carries every byte between two processes", "shm does, in place of cuda"
    ),
    "precision": Check(training.precision, "bf16 gives the loss of fp32", "bf16 gives the loss of fp32, on the CPU"),
    "fsdp": Check(sharding.fsdp, "FSDP2 over NCCL has the loss of DDP", "FSDP2 over Gloo has the loss of DDP"),
    "shards": Check(
        sharding.sharded_save, "a sharded checkpoint restores the GPU's state", "a sharded checkpoint restores"
    ),
    "mfu": Check(sharding.mfu, "the 125m language model learns", "the small language model learns"),
    "health": Check(health, "the health stage's work is right, and NVML answers", "the health stage's work is right"),
    "pinned": Check(copies.pinned, "pageable and pinned memory reach the GPU intact", None),
}


@dataclass
class Outcome:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    figures: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    log: str = ""


def run_check(name: str, device: torch.device) -> Outcome:
    check, on_gpu = CHECKS[name], device.type == "cuda"
    shows = check.shows if on_gpu else check.on_cpu
    if shows is None:
        return Outcome(name, "skipped", "it needs a GPU")
    if name == "precision" and on_gpu and choose_precision("auto", device) != "bf16":
        return Outcome(name, "skipped", "this GPU has no bf16")
    try:
        return Outcome(name, "passed", shows, check.run(device))
    except InputError as error:  # such as two GPUs without peer access
        return Outcome(name, "skipped", str(error))


if __name__ == "__main__":
    os.environ.update(GLOO_SOCKET_IFNAME=loopback_interface(), NCCL_SOCKET_IFNAME=loopback_interface())
    print("\n" + json.dumps(asdict(run_check(sys.argv[1], torch.device(sys.argv[2])))), flush=True)
