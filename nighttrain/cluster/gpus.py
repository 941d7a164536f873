"""What a GPU is, asked of the GPU and of the torch that drives it, and what a stage records of its GPUs.

Processes that only read these descriptions import this module too, so torch is imported late.
"""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from nighttrain.cluster.machine import ask_driver
from nighttrain.record import GPU_UUIDS, RAN_WITH, StageResult

if TYPE_CHECKING:
    import torch

MEMORY_TOLERANCE = 0.15
"""A GPU sold as 16 GB offers as little as 14.6 GiB."""
MOST_NODES_NAMED = 3


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    memory_gib: float
    driver: str | None
    cuda: str | None
    nccl: str | None

    def __str__(self) -> str:
        return f"{self.name} ({self.uuid})"

    def is_a(self, accelerator: str) -> bool:
        """Whether it is of the type that a cluster file calls `T4`, `A100-80G` or `RTX-PRO-6000`."""

        def fits(word: str) -> bool:
            if size := re.fullmatch(r"(\d+)GB?", word):
                return abs(self.memory_gib - int(size[1])) < MEMORY_TOLERANCE * int(size[1])
            return word in ("NVIDIA", "TESLA", *_words(self.name))

        return all(map(fits, _words(accelerator)))


def describe_gpu(device: torch.device) -> Gpu:
    import torch

    properties = torch.cuda.get_device_properties(device)
    driver = nccl = None
    with contextlib.suppress(OSError, IndexError):  # a container may have the driver without nvidia-smi
        driver = ask_driver("driver_version")[0]
    if torch.distributed.is_nccl_available():
        nccl = ".".join(map(str, torch.cuda.nccl.version()))
    memory_gib = round(properties.total_memory / 2**30, 1)
    return Gpu(properties.name, gpu_uuid(device), memory_gib, driver, torch.version.cuda, nccl)


def gpu_uuid(device: torch.device) -> str:
    import torch

    return f"GPU-{torch.cuda.get_device_properties(device).uuid}"


def record_gpus(result: StageResult, ranks: Sequence[tuple[str, Gpu]], accelerator: str | None) -> None:
    """Adds each rank's node and GPU to the result. `accelerator` is the type that the cluster file states."""
    if not ranks:
        return
    gpus = [gpu for _, gpu in ranks]
    result.details["gpus"] = [{"node": node, **asdict(gpu)} for node, gpu in ranks]
    result.details[RAN_WITH] = {
        "gpu": _distinct(gpu.name for gpu in gpus),
        "driver": _distinct(gpu.driver for gpu in gpus),
        "CUDA": _distinct(gpu.cuda for gpu in gpus),
        "NCCL": _distinct(gpu.nccl for gpu in gpus),
        GPU_UUIDS: _distinct(gpu.uuid for gpu in gpus),  # sorted, since Ray deals the ranks out anew each night
        **result.details.get(RAN_WITH, {}),
    }
    result.notes += _discrepancies(ranks, accelerator)


def _discrepancies(ranks: Sequence[tuple[str, Gpu]], accelerator: str | None) -> Iterator[str]:
    if accelerator and (others := [(node, gpu.name) for node, gpu in ranks if not gpu.is_a(accelerator)]):
        yield f"The cluster file says {accelerator}, but this ran on {_by_node(others)}."
    for what, values in {
        "GPU type": [(node, f"{gpu.name} with {gpu.memory_gib:.0f} GiB") for node, gpu in ranks],
        "driver": [(node, gpu.driver) for node, gpu in ranks if gpu.driver],
        "CUDA version": [(node, gpu.cuda) for node, gpu in ranks if gpu.cuda],
        "NCCL version": [(node, gpu.nccl) for node, gpu in ranks if gpu.nccl],
    }.items():
        if len({value for _, value in values}) > 1:
            yield f"The ranks differ in their {what}: {_by_node(values)}."


def _by_node(values: Iterable[tuple[str, str]]) -> str:
    nodes = defaultdict(set)
    for node, value in values:
        nodes[value].add(node)
    return "; ".join(
        f"{value} on {', '.join(sorted(names)) if len(names) <= MOST_NODES_NAMED else f'{len(names)} nodes'}"
        for value, names in sorted(nodes.items())
    )


def _distinct(values: Iterable[str | None]) -> str | None:
    return ", ".join(sorted({value for value in values if value})) or None


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Z0-9]+", name.upper())
