"""GPUs for a machine that has none, with the hazards of real ones.

A tensor holds host bytes and says that it is on `cuda:N`. Work is queued on the current stream, and done as late as
CUDA allows: only when something waits for it. So a missing wait gives wrong bytes every time, not once in a while.
Autograd and `Module.to` are not simulated.
"""

import contextlib
import threading
import time
import weakref
from collections import deque
from types import SimpleNamespace

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
GARBAGE = 0xA5
MEMORY_BYTES = 80 * 2**30


class _Current(threading.local):
    """As in CUDA, a new thread starts on GPU 0 and on the default streams."""

    def __init__(self):
        self.index, self.streams = 0, {}


_state = SimpleNamespace()


def _index(device=None):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return _state.current.index if index is None else index


class Stream:
    def __init__(self, device=None):
        self.device = torch.device("cuda", _index(device))
        self.queue, self.done, self.lock = deque(), 0, threading.RLock()
        _state.streams.append(self)

    def run_until(self, count):
        with self.lock:
            while self.done < count:
                self.queue[0]()
                self.queue.popleft()
                self.done += 1

    def enqueue(self, work):
        """Returns how much has to be done for this to be done."""
        with self.lock:
            self.queue.append(work)
            return self.done + len(self.queue)

    def synchronize(self):
        self.run_until(self.enqueue(lambda: None))

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        stream, count = event.place
        self.enqueue(lambda: stream.run_until(count))

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self.has_timing, self.place, self.at = enable_timing, None, None

    def record(self, stream=None):
        stream, self.at = stream or current_stream(), None
        self.place = stream, stream.enqueue(lambda: setattr(self, "at", time.perf_counter()))

    def query(self):
        return self.place is None or self.at is not None

    def synchronize(self):
        if self.place:
            self.place[0].run_until(self.place[1])

    def elapsed_time(self, end):
        if not (self.has_timing and end.has_timing) or None in (self.at, end.at):
            raise RuntimeError("Both events must have timing, and be completed, before calculating elapsed time.")
        return (end.at - self.at) * 1000


def current_stream(device=None):
    return _state.current.streams.get(_index(device)) or _state.streams[_index(device)]


def synchronize(device=None):
    for stream in list(_state.streams):
        if stream.device.index == _index(device):
            stream.synchronize()


@contextlib.contextmanager
def _on_stream(stream):
    current, before = _state.current, current_stream(stream.device)
    index, current.index, current.streams[stream.device.index] = current.index, stream.device.index, stream
    try:
        yield
    finally:
        current.index, current.streams[stream.device.index] = index, before


def set_stream(stream):
    _state.current.index, _state.current.streams[stream.device.index] = stream.device.index, stream


class _Block:
    """Once freed, it is reused at once, whatever other streams still mean to do with it, unless they were recorded."""

    def __init__(self, host, stream):
        self.used_on, self.safe_on = set(), {stream}
        weakref.finalize(self, self._free, host, self.used_on, self.safe_on)

    @staticmethod
    def _free(host, used_on, safe_on):
        if any(stream.queue for stream in used_on - safe_on):
            host.untyped_storage().fill_(GARBAGE)


class OnGpu(torch.Tensor):
    """`host` is what the GPU's memory holds at this moment."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host, device, block=None):
        device = torch.device("cuda", _index(device))
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=device
        )
        tensor.host, tensor.block = host, block or _Block(host, current_stream(device))
        return tensor

    def __repr__(self):
        return f"OnGpu({self.host}, {self.device})"

    def data_ptr(self):
        return self.host.data_ptr()

    def record_stream(self, stream):
        self.block.safe_on.add(stream)

    # torch's own versions of these make the GPU current first, which needs a driver.
    def __getitem__(self, index):
        return OnGpu(self.host[index], self.device, self.block)

    def __setitem__(self, index, value):
        self[index].copy_(value) if isinstance(value, torch.Tensor) else self[index].fill_(value)

    def copy_(self, source, non_blocking=False):
        return _copy(self, source, non_blocking)

    def contiguous(self, memory_format=torch.contiguous_format):
        return self if self.is_contiguous(memory_format=memory_format) else self.clone(memory_format=memory_format)

    def __int__(self):
        return int(self.item())

    def __float__(self):
        return float(self.item())

    def __bool__(self):
        return bool(self.item())

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        first = next(tensor for tensor in tensors if isinstance(tensor, OnGpu))
        if operation is aten.copy_.default:
            return _copy(*args, **kwargs)
        if operation is aten._to_copy.default:
            return _to(first, kwargs.get("device"), kwargs.get("dtype"), kwargs.get("non_blocking", False))
        if len(devices := {tensor.device for tensor in tensors if tensor.is_cuda or tensor.dim()}) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, but found {sorted(map(str, devices))}")
        host_args, host_kwargs = tree_map_only(OnGpu, lambda tensor: tensor.host, (args, kwargs))
        if "device" in kwargs:
            host_kwargs["device"] = "cpu"

        def run():
            return operation(*host_args, **host_kwargs)

        if operation.is_view:
            return tree_map_only(torch.Tensor, lambda view: OnGpu(view, first.device, first.block), run())
        stream = _stream_for(first.device, tensors)
        if operation in (aten._local_scalar_dense.default, aten.equal.default):
            stream.synchronize()
            return run()
        if operation._schema.is_mutable:
            stream.enqueue(run)
            return kwargs.get("out", args[0])
        results = tree_map(_garbage, run())
        stream.enqueue(lambda: tree_map(torch.Tensor.copy_, results, run()))
        return tree_map(lambda result: OnGpu(result, first.device), results)


def _garbage(like, **options):
    tensor = torch.empty_like(like, **options)
    tensor.untyped_storage().fill_(GARBAGE)
    return tensor


def _stream_for(device, tensors):
    stream = current_stream(device)
    for tensor in tensors:
        if isinstance(tensor, OnGpu):
            tensor.block.used_on.add(stream)
    return stream


def _copy(into, source, non_blocking=False):
    """Only pinned memory lets the host run on. Pageable memory is read, or written, before the call returns."""
    stream = _stream_for(source.device if source.is_cuda else into.device, [into, source])
    to, of = (tensor.host if tensor.is_cuda else tensor for tensor in (into, source))
    other = current_stream(into.device) if into.is_cuda else stream
    stream.wait_stream(other)  # between two GPUs, torch makes each one's stream wait for the other's
    stream.enqueue(lambda: to.copy_(of))
    other.wait_stream(stream)
    on_host = [tensor for tensor in (into, source) if not tensor.is_cuda]
    if on_host and not (non_blocking and on_host[0].is_pinned()):
        stream.synchronize()
    return into


def _to(tensor, device=None, dtype=None, non_blocking=False):
    device = torch.device(device or tensor.device)
    result = _garbage(tensor.host if tensor.is_cuda else tensor, dtype=dtype)
    result = OnGpu(result, device) if device.type == "cuda" else _pinned(result) if non_blocking else result
    return _copy(result, tensor, non_blocking)


def _pinned(tensor):
    _state.pinned.add(tensor.untyped_storage())
    return tensor


def _factory(real):
    def make(*args, device=None, pin_memory=False, **options):
        like = args[0] if args and isinstance(args[0], OnGpu) else None
        device = torch.device(device or (like.device if like is not None else "cpu"))
        if like is not None:
            args = (like.host, *args[1:])
        made = real(*args, device="cpu" if device.type == "cuda" else device, **options)
        return OnGpu(made, device) if device.type == "cuda" else _pinned(made) if pin_memory else made

    return make


def _properties(device=None):
    index = _index(device)
    name, major = _state.kinds[index]
    uuid = f"00000000-0000-0000-0000-{index:012}"
    return SimpleNamespace(name=name, uuid=uuid, total_memory=MEMORY_BYTES, major=major, minor=0)


@contextlib.contextmanager
def simulated_gpus(kinds=(("NVIDIA H100 80GB HBM3", 9),) * 4):
    """`kinds` has each GPU's name and major compute capability. Yields the MonkeyPatch, for a test to add to."""
    vars(_state).update(current=_Current(), streams=[], pinned=weakref.WeakSet(), kinds=kinds)
    for index in range(len(kinds)):
        Stream(index)
    real_to = torch.Tensor.to

    def to(tensor, *args, copy=False, **options):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **options)
        if tensor.is_cuda or device is None or device.type != "cuda":
            return real_to(tensor, *args, copy=copy, **options)
        return _to(tensor, device, dtype, non_blocking)

    cuda = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "device_count": lambda: len(kinds),
        "current_device": _index,
        "set_device": lambda device: setattr(_state.current, "index", _index(device)),
        "device": lambda device: _on_stream(current_stream(device)),
        "get_device_properties": _properties,
        "mem_get_info": lambda device=None: (MEMORY_BYTES, MEMORY_BYTES),
        "Stream": Stream,
        "Event": Event,
        "stream": _on_stream,
        "set_stream": set_stream,
        "is_initialized": lambda: True,
        "current_stream": current_stream,
        "synchronize": synchronize,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in cuda.items():
            patch.setattr(torch.cuda, name, value)
        for name in ("empty", "empty_like", "zeros", "ones", "full", "tensor", "arange", "randint", "randn"):
            patch.setattr(torch, name, _factory(getattr(torch, name)))
        patch.setattr(torch.Tensor, "to", to)
        patch.setattr(torch.Tensor, "pin_memory", lambda tensor: _pinned(tensor.clone()))
        patch.setattr(torch.Tensor, "is_pinned", lambda tensor: tensor.untyped_storage() in _state.pinned)
        yield patch
