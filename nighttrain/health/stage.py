"""The health stage: one actor for each GPU, or for a node that has none. All nodes work at once."""

import contextlib
import os
import socket
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nighttrain.cluster.jobs.failures import failure_of
from nighttrain.cluster.jobs.nodes import holding_nodes, node_names
from nighttrain.cluster.machine import SHM, cpu_model, host_id
from nighttrain.cluster.spec import StageContext
from nighttrain.health.device import Device, Space
from nighttrain.health.nvml import GpuHealth, read_gpu
from nighttrain.health.peers import below_peers
from nighttrain.health.report import WORK, stage_result
from nighttrain.progress import Progress
from nighttrain.record import StageResult

ANSWER_TIMEOUT_S = 120
HEARTBEAT_S = 5


@ray.remote(num_cpus=0)
class _Probe:
    # torch is imported in the methods, so that the job's driver does not spend seconds on it.

    def start(self, on_gpu: bool) -> dict[str, Any]:
        import torch

        from nighttrain.cluster.gpus import describe_gpu

        torch.set_num_threads(1)  # so that nodes of one CPU type compare, whatever their size
        self._device = torch.device("cuda", 0) if on_gpu else torch.device("cpu")
        self._gpu = describe_gpu(self._device) if on_gpu else None
        owners = [socket.gethostname(), os.environ.get("RAY_CLOUD_INSTANCE_ID"), ray.util.get_node_ip_address()]
        return {
            "node": f"{owners[0]} ({', '.join(filter(None, owners[1:]))})",
            "host": host_id(),
            "kind": self._gpu.name if self._gpu else cpu_model() or "CPU",
            "gpu": self._gpu,
            "disk": Space.of(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()),
            "shm": Space.of(SHM),
        }

    def clock(self) -> float:
        return time.time()

    def work(self, name: str) -> tuple[float, GpuHealth | None]:
        from nighttrain.health import work

        rate = work.WORK[name](self._device)
        return rate, read_gpu(self._gpu.uuid) if self._gpu and name == "matmul" else None


def health(context: StageContext) -> StageResult:
    layout = context.layout
    with contextlib.ExitStack() as held:
        survey = _Survey()
        for group in layout.groups:
            # Training will start all of its group. Of the others, those are seen that are there anyway.
            wanted = group.max_nodes if group.role == "train" else group.min_nodes
            for place, node in enumerate(held.enter_context(holding_nodes(layout, group, wanted)) if wanted else []):
                survey.add(f"{group.name}-{place}", node, 0 if layout.emulated else group.gpus_per_node or 0)
        return stage_result(survey.run())


class _Survey:
    def __init__(self) -> None:
        self._devices: dict[str, Device] = {}
        self._probes: dict[str, Any] = {}
        self._on_gpu: dict[str, bool] = {}

    def add(self, name: str, node: str, gpus: int) -> None:
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        for index in range(gpus or 1):
            key = f"{name}/{index}" if gpus else name
            self._devices[key], self._on_gpu[key] = Device(name=key, node=node), bool(gpus)
            self._probes[key] = _Probe.options(num_gpus=min(1, gpus), scheduling_strategy=there).remote()  # type: ignore[attr-defined]

    def run(self) -> list[Device]:
        devices, names = self._devices, node_names()
        for device in devices.values():
            device.node = names[device.node]
        for key, found in self._ask(devices, lambda key: self._probes[key].start.remote(self._on_gpu[key]), "starting"):
            devices[key] = devices[key].model_copy(update=found)
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self._read_clock, [key for key, device in devices.items() if not device.fault]))
        best, slow = below_peers(self._measure, kind=lambda key: (devices[key[0]].kind, key[1]))
        for (key, work), rate in best.items():
            devices[key].rates[work] = rate
        for (key, work), share in slow.items():
            devices[key].below_peers[work] = share
        return list(devices.values())

    def _measure(self, suspects: set[tuple[str, str]] | None) -> dict[tuple[str, str], float]:
        rates = {}
        for work in WORK:
            kinds = {self._devices[key].kind for key, its in suspects or () if its == work}
            chosen = [device for device in self._devices.values() if suspects is None or device.kind in kinds]
            for turn in _turns(chosen, work):
                calls = self._ask(turn, lambda key, work=work: self._probes[key].work.remote(work), WORK[work].title)  # type: ignore[misc]
                for key, (rate, nvml) in calls:
                    rates[key, work], self._devices[key].nvml = rate, nvml or self._devices[key].nvml
        return rates

    def _ask(self, keys: Iterable[str], call: Callable[[str], Any], text: str) -> list[tuple[str, Any]]:
        """The answers. A device that fails or hangs gets a fault, and is asked nothing more."""
        calls = {key: call(key) for key in keys if not self._devices[key].fault}
        pending, deadline, answers = list(calls.values()), time.monotonic() + ANSWER_TIMEOUT_S, []
        while pending and time.monotonic() < deadline:
            Progress(text=text).emit()
            _, pending = ray.wait(pending, num_returns=len(pending), timeout=HEARTBEAT_S)
        for key, answer in calls.items():
            try:
                answers.append((key, ray.get(answer, timeout=0 if answer in pending else ANSWER_TIMEOUT_S)))
            except TimeoutError:
                self._devices[key].fault = f"it did not answer within {ANSWER_TIMEOUT_S} s; it hangs, or is in use"
            except RayError as error:
                self._devices[key].fault = failure_of(error).message.partition("\n")[0]
        return answers

    def _read_clock(self, key: str) -> None:
        bounds = []
        with contextlib.suppress(RayError):  # the work will name it
            for _ in range(3):
                sent, there = time.time(), ray.get(self._probes[key].clock.remote(), timeout=ANSWER_TIMEOUT_S)
                bounds.append(there - min(max(there, sent), time.time()))
            self._devices[key].clock_skew_s = max(bounds, key=abs)


def _turns(devices: list[Device], work: str) -> list[list[str]]:
    """GPUs multiply all at once, which tries the cooling too. Whatever shares a host's cores or buses takes turns."""
    turns: dict[int, list[str]] = defaultdict(list)
    before: Counter[str] = Counter()
    for device in devices:
        shares_host = device.gpu is None or work == "host_to_device"
        turns[before[device.host] if shares_host else 0].append(device.name)
        before[device.host] += shares_host
    return list(turns.values())
