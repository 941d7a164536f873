"""Times a batch of queued calls on the GPU, so that neither Python's cost nor a synchronisation is in the figure."""

from collections.abc import Callable
from typing import TypeGuard

import torch

from nighttrain.p2p.transports import QueuedTransport, Transport

HEAD_START_CYCLES = 40_000_000
"""20 ms at 2 GHz, in which the host queues the batch. A GPU sends a small message faster than torch queues it."""

Queue = Callable[[torch.Tensor | None, torch.Tensor | None], None]


def is_queued(transport: Transport) -> TypeGuard[QueuedTransport]:
    # Only the class that defines the calls: one that wraps or extends it has calls of its own to time.
    return transport.device.type == "cuda" and "queue_transfer" in vars(type(transport))


def time_rows(
    transport: QueuedTransport, queue: Queue, side: int, in_turns: bool, outgoing: torch.Tensor, incoming: torch.Tensor
) -> list[int]:
    """The clock in ns before the first row and after each, evenly spaced: an event between rows would slow them."""
    rows = list(zip(outgoing.unbind(), incoming.unbind(), strict=True))
    token, answer = torch.zeros((2, 1), dtype=torch.uint8, device=transport.device).unbind()
    stream = torch.cuda.current_stream(transport.device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.device(transport.device):
        torch.cuda._sleep(HEAD_START_CYCLES)
    transport.queue_transfer(token, answer)  # both GPUs start together, whichever host was first
    transport.join()
    start.record(stream)
    for message, into in rows:
        if not in_turns:
            queue(message, into)
        elif side == 0:
            queue(message, None)
            queue(None, into)
        else:
            queue(None, into)
            queue(message, None)
    transport.join()
    end.record(stream)
    transport.synchronize()
    nanoseconds = start.elapsed_time(end) * 1e6
    return [round(nanoseconds * done / len(rows)) for done in range(len(rows) + 1)]
