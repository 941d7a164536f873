"""The baseline for host memory: torch.distributed's Gloo, on the interface that GLOO_SOCKET_IFNAME names."""

from collections import deque
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist

from nighttrain.p2p.settings import MAX_CHANNELS
from nighttrain.p2p.transports import Compare, Endpoint, Op

DATA_TAG, SIGNAL_TAG = 0, 1
# How far a sender can run ahead of a peer that is not waiting. The benchmark's ranks are never two full steps apart.
IN_FLIGHT = 4 * MAX_CHANNELS


class GlooTransport:
    """A signal travels as the message (channel, op, value), and is applied on arrival."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._counters = [0] * MAX_CHANNELS
        self._sends: deque[dist.Work] = deque()
        self.device = torch.device("cpu")
        self._peer = 1 - endpoint.side
        # A group of two, outside torch's global state: other ranks take no part, and a failure stays in the pair.
        timeout = timedelta(seconds=endpoint.settings.timeout_s)
        self._group: dist.ProcessGroup = dist.ProcessGroupGloo(endpoint.store, endpoint.side, 2, timeout)  # type: ignore[assignment]
        self._arrived = torch.empty(3, dtype=torch.int64)

    def send(self, message: torch.Tensor) -> None:
        self._group.send([message], self._peer, DATA_TAG).wait()

    def recv(self, into: torch.Tensor) -> None:
        self._group.recv([into], self._peer, DATA_TAG).wait()

    def exchange(self, message: torch.Tensor, into: torch.Tensor) -> None:
        receiving = self._group.recv([into], self._peer, DATA_TAG)
        self._group.send([message], self._peer, DATA_TAG).wait()
        receiving.wait()

    def signal(self, channel: int, op: Op, value: int) -> None:
        message = np.array([channel, op, value], dtype=np.uint64).view(np.int64)
        self._sends.append(self._group.send([torch.from_numpy(message)], self._peer, SIGNAL_TAG))
        if len(self._sends) > IN_FLIGHT:
            self._sends.popleft().wait()

    def wait(self, channel: int, compare: Compare, value: int) -> int:
        while not compare.holds(self._counters[channel], value):
            self._group.recv([self._arrived], self._peer, SIGNAL_TAG).wait()
            changed, op, operand = self._arrived.tolist()
            self._counters[changed] = Op(op).apply(self._counters[changed], operand)
        return self._counters[channel]

    def close(self) -> None:
        del self._sends, self._group  # the last references: Gloo's sockets and threads end with them
