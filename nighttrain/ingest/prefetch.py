"""Prepares the next batch while the caller works on this one: in another thread, and on a GPU in another stream."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")


def prefetch(items: Iterator[T], device: torch.device, tensors: Callable[[T], Iterable[torch.Tensor]]) -> Iterator[T]:
    """Whatever `items` queues on the GPU has finished when its item is yielded."""
    stream = copy_stream(torch.cuda.current_stream(device).device) if device.type == "cuda" else None

    def prepare() -> T | None:
        if stream is None:
            return next(items, None)
        torch.cuda.set_stream(stream)  # and its GPU: a new thread starts on GPU 0, which may be another rank's
        item = next(items, None)
        stream.synchronize()
        return item

    pool = ThreadPoolExecutor(1, thread_name_prefix="batches")
    try:
        coming = pool.submit(prepare)
        while (item := coming.result()) is not None:
            coming = pool.submit(prepare)
            for tensor in tensors(item) if stream is not None else ():
                # Or the copy stream would reuse its memory once it is dropped, before the queued step has read it.
                tensor.record_stream(torch.cuda.current_stream(device))
            yield item
    finally:
        pool.shutdown(wait=False)


@cache
def copy_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each GPU, because torch keeps freed memory apart for every stream."""
    return torch.cuda.Stream(device)
