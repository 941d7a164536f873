"""Times one operation at one size, in the default process group.

As in nccl-tests, a batch of calls is timed as a whole: a rank may leave a broadcast before the others have its data.
"""

import time
from collections.abc import Callable

import torch
import torch.distributed as dist

from nighttrain.p2p.collectives.operations import ELEMENT_BYTES, OPERATIONS, Place, array
from nighttrain.p2p.gpu_clock import HEAD_START_CYCLES
from nighttrain.p2p.sendrecv.measure import batch_shape
from nighttrain.p2p.settings import P2PSettings
from nighttrain.p2p.timing import SAMPLES_KEPT, Timing, batches


def measure(name: str, size: int, device: torch.device, settings: P2PSettings, heartbeat: Callable[[], None]) -> Timing:
    """Every rank calls this together. Gives a call's mean time on the slowest rank, in each of a few parts of the run.

    The median of single batches would leave out the stalls that a training pays for.
    """
    operation, place, elements = OPERATIONS[name], Place(dist.get_rank(), dist.get_world_size()), size // ELEMENT_BYTES
    rows, warmup, timed = batch_shape(size, settings, queued=device.type == "cuda")
    inputs = torch.empty(rows, elements // place.size if operation.takes_a_chunk else elements, device=device)
    outputs = inputs
    if not operation.in_place:
        outputs = torch.full(
            (rows, elements // place.size if operation.gives_a_chunk else elements), -1.0, device=device
        )
    microseconds, fault = [], ""
    for first, count in batches(warmup, timed, rows):
        for row in range(count):
            values = array(elements, first + row, device)
            torch.add(place.chunk(values) if operation.takes_a_chunk else values, place.rank, out=inputs[row])
        calls = list(zip(outputs[:count].unbind(), inputs[:count].unbind(), strict=True))
        seconds = _time(operation.call, calls, device, settings.timeout_s)
        if first >= warmup:
            microseconds += [1e6 * seconds / count] * count
        for row in range(count):
            fault = fault or _find_fault(outputs[row], operation.expected(array(elements, first + row, device), place))
        heartbeat()
    parts = torch.tensor(microseconds, dtype=torch.float64, device=device).tensor_split(min(SAMPLES_KEPT, timed))
    slowest = torch.stack([part.mean() for part in parts])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return Timing(mode=name, amount=size, microseconds=slowest.tolist(), verified=warmup + timed, fault=fault)


def _time(
    call: Callable[[torch.Tensor, torch.Tensor], object],
    calls: list[tuple[torch.Tensor, torch.Tensor]],
    device: torch.device,
    timeout_s: float,
) -> float:
    token = torch.zeros(1, device=device)
    if device.type == "cpu":
        for _ in range(2):  # the first wakes the ranks that fell asleep; the second starts all together
            dist.all_reduce(token)
        began = time.perf_counter()
        for tensors in calls:
            call(*tensors)
        seconds = time.perf_counter() - began
        dist.all_reduce(token)  # no rank starts to compare, and takes a shared core, while another is timing
        return seconds
    stream, (start, end) = torch.cuda.current_stream(device), [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    torch.cuda._sleep(HEAD_START_CYCLES)
    dist.all_reduce(token)  # all GPUs start together, whichever host was first
    start.record(stream)
    for tensors in calls:
        call(*tensors)
    end.record(stream)
    deadline = time.monotonic() + timeout_s
    while not end.query():  # waiting for a stream has no deadline
        if time.monotonic() > deadline:
            raise TimeoutError(f"a collective did not finish in {timeout_s:g} s")
    return float(start.elapsed_time(end) / 1000)


def _find_fault(found: torch.Tensor, expected: torch.Tensor) -> str:
    if torch.equal(found, expected):
        return ""
    at = int((found != expected).byte().argmax())
    return f"element {at} was {found[at].item():g}, not {expected[at].item():g}"
