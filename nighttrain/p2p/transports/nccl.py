"""The baseline for GPU memory: torch.distributed's NCCL. It takes over the process's default group while it is open.

NCCL may hold a send until its receive runs, and may deadlock if two ranks enter two communicators in opposite orders.
So there is one communicator, and what both ends send at the same time is grouped with what they receive.
"""

import time
from collections.abc import Sequence
from ctypes import c_int64

import torch
import torch.distributed as dist

from nighttrain.cluster.jobs.rendezvous import join_process_group
from nighttrain.p2p.settings import MAX_CHANNELS
from nighttrain.p2p.transports import COUNTER_MASK, Compare, Endpoint, Op
from nighttrain.p2p.transports.nccl_log import path_taken, process_log


class NcclTransport:
    """A signal leaves with this end's next wait or message, and the peer must wait for it before that message."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.device = endpoint.device
        self._endpoint = endpoint
        self._works: list[dist.Work] = []
        self._unfinished = False
        self._my_counters, self._their_counters = [0] * MAX_CHANNELS, [0] * MAX_CHANNELS
        self._has_unsent_signals = False
        self._log = process_log()
        earlier = self._log.read()
        try:
            # NCCL's watchdog ends the process, so it gets more time than our own deadline, which names the peer.
            join_process_group(endpoint.store, endpoint.side, 2, self.device, 2 * endpoint.settings.timeout_s)
            # NCCL connects two ranks, and logs how, when they first send.
            NcclTransport.exchange(self, *torch.zeros((2, 1), dtype=torch.uint8, device=self.device).unbind())
        except BaseException:
            self.close()
            raise
        self.nccl_path = path_taken(self._log.read().removeprefix(earlier), earlier)

    def send(self, message: torch.Tensor) -> None:
        self.queue_transfer(message, None)
        self.synchronize()

    def recv(self, into: torch.Tensor) -> None:
        self.queue_transfer(None, into)
        self.synchronize()

    def exchange(self, message: torch.Tensor, into: torch.Tensor) -> None:
        self.queue_transfer(message, into)
        self.synchronize()

    def signal(self, channel: int, op: Op, value: int) -> None:
        self._their_counters[channel] = op.apply(self._their_counters[channel], value)
        self._has_unsent_signals = True

    def wait(self, channel: int, compare: Compare, value: int) -> int:
        while not compare.holds(self._my_counters[channel], value):
            arrived = torch.empty(MAX_CHANNELS, dtype=torch.int64, device=self.device)
            self._queue(self._unsent_signals(), [arrived])
            self.synchronize()
            self._my_counters = [counter & COUNTER_MASK for counter in arrived.tolist()]
        if self._has_unsent_signals:
            self._queue(self._unsent_signals(), [])
            self.synchronize()
        return self._my_counters[channel]

    def queue_transfer(self, message: torch.Tensor | None, into: torch.Tensor | None) -> None:
        self._queue(self._unsent_signals(), [])
        self._queue([] if message is None else [message], [] if into is None else [into])

    def queue_signals(self, values: torch.Tensor | None, seen: torch.Tensor | None) -> None:
        self._queue([] if values is None else values.split(1), [] if seen is None else seen.split(1))

    def join(self) -> None:
        while self._works:
            self._works.pop().wait()

    def synchronize(self) -> None:
        """By polling, because waiting for a stream has no deadline."""
        self.join()
        done = torch.cuda.current_stream(self.device).record_event()
        deadline = time.monotonic() + self._endpoint.settings.timeout_s
        while not done.query():
            if time.monotonic() > deadline:
                raise self._endpoint.timeout_error()
        self._unfinished = False

    def close(self) -> None:
        try:
            if (group := dist.group.WORLD) is not None:
                if self._unfinished:  # an orderly end would wait for the transfer that never finished
                    group.abort()
                dist.destroy_process_group()
        finally:
            self._log.pass_on()

    def _queue(self, messages: Sequence[torch.Tensor], into: Sequence[torch.Tensor]) -> None:
        peer = 1 - self._endpoint.side
        operations = [dist.P2POp(dist.isend, tensor, peer) for tensor in messages]
        operations += [dist.P2POp(dist.irecv, tensor, peer) for tensor in into]
        if operations:
            self._unfinished = True
            self._works += dist.batch_isend_irecv(operations)

    def _unsent_signals(self) -> list[torch.Tensor]:
        """One message for all of them, so that each of the peer's receives has exactly one send to match."""
        if not self._has_unsent_signals:
            return []
        self._has_unsent_signals = False
        signed = [c_int64(counter).value for counter in self._their_counters]
        return [torch.tensor(signed, dtype=torch.int64, device=self.device)]
