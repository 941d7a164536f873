"""What a GPU is, asked of the GPU and of the torch that drives it."""

import contextlib
from dataclasses import dataclass

import torch

from nighttrain.cluster.machine import ask_driver


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    memory_gib: float
    driver: str | None
    cuda: str | None
    nccl: str | None


def describe_gpu(device: torch.device) -> Gpu:
    properties = torch.cuda.get_device_properties(device)
    driver = nccl = None
    with contextlib.suppress(OSError, IndexError):  # a container may have the driver without nvidia-smi
        driver = ask_driver("driver_version")[0]
    if torch.distributed.is_nccl_available():
        nccl = ".".join(map(str, torch.cuda.nccl.version()))  # type: ignore[no-untyped-call]
    memory_gib = round(properties.total_memory / 2**30, 1)
    return Gpu(properties.name, f"GPU-{properties.uuid}", memory_gib, driver, torch.version.cuda, nccl)
