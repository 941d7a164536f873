"""Short, checked work for one device. Each returns its best rate, since a disturbance can only slow it down."""

import time
from collections.abc import Callable

import torch

from nighttrain.errors import CheckError

SECONDS = 0.5
"""Of each kind of work. A GPU multiplies for ten times as long, so that it warms up."""


def multiply(device: torch.device) -> float:
    """TFLOPS. The matrices hold 1 and -1, so that every sum is exact, even in a GPU's fp16."""
    on_gpu = device.type == "cuda"
    side, dtype, repeats = (4096, torch.float16, 16) if on_gpu else (512, torch.float32, 2)
    left, right = torch.randint(2, (2, side, side), dtype=torch.float32) * 2 - 1
    factors, products = (
        (left.to(device, dtype), right.to(device, dtype)),
        torch.empty(repeats, side, side, dtype=dtype, device=device),
    )
    expected = torch.mm(*factors)
    # Freivalds' test, on the host: a device must not vouch for itself.
    probe = torch.randint(1, 1000, (side,), dtype=torch.float64)
    if not torch.equal(expected.cpu().double() @ probe, left.double() @ (right.double() @ probe)):
        raise CheckError("a matrix product was wrong")

    def work() -> None:
        for product in products:
            torch.mm(*factors, out=product)

    seconds = _best(work, products, expected, "a matrix product", device, SECONDS * (10 if on_gpu else 1))
    return 2 * side**3 * repeats / seconds / 1e12


def copy_within(device: torch.device) -> float:
    """GB/s, read and written together."""
    source = _noise(1 << 28 if device.type == "cuda" else 1 << 26, device)
    target = torch.empty_like(source)
    seconds = _best(lambda: target.copy_(source), target, source, "a copy in its memory", device, SECONDS)
    return 2 * source.nbytes / seconds / 1e9


def copy_from_host(device: torch.device) -> float:
    """GB/s, from pinned memory. Without a GPU, that is one more copy in the host's memory."""
    source = _noise(1 << 26, torch.device("cpu"))
    source = source.pin_memory() if device.type == "cuda" else source
    expected = source.to(device, copy=True)
    if not torch.equal(expected.cpu(), source):
        raise CheckError("a copy from the host was wrong")
    target = torch.empty_like(expected)

    def work() -> None:
        target.copy_(source, non_blocking=True)

    return source.nbytes / _best(work, target, expected, "a copy from the host", device, SECONDS) / 1e9


WORK = {"matmul": multiply, "memory": copy_within, "host_to_device": copy_from_host}


def _noise(size: int, device: torch.device) -> torch.Tensor:
    return torch.randint(2**31 - 1, (size // 4,), dtype=torch.int32, device=device)


def _best(
    work: Callable[[], object],
    result: torch.Tensor,
    expected: torch.Tensor,
    what: str,
    device: torch.device,
    seconds: float,
) -> float:
    times: list[float] = []
    ends = time.monotonic() + seconds
    while len(times) < 3 or time.monotonic() < ends:
        result.zero_()
        times.append(_timed(work, device))
        if not torch.equal(result, expected.expand_as(result)):
            raise CheckError(f"{what} was wrong in {int((result != expected).sum()):,} of {result.numel():,} values")
    return min(times)


def _timed(work: Callable[[], object], device: torch.device) -> float:
    if device.type == "cpu":
        began = time.perf_counter()
        work()
        return time.perf_counter() - began
    stream = torch.cuda.current_stream(device)
    start = stream.record_event(torch.cuda.Event(enable_timing=True))
    work()
    end = stream.record_event(torch.cuda.Event(enable_timing=True))
    end.synchronize()
    return float(start.elapsed_time(end) / 1000)
