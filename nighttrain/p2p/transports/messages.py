"""Signals for a transport that has only messages: each travels as (channel, op, value) and is applied on arrival."""

from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from torch.distributed import Work

from nighttrain.p2p.settings import MAX_CHANNELS
from nighttrain.p2p.transports import Compare, Op

# How far a sender can run ahead of a peer that is not waiting. The benchmark's ranks are never two full steps apart.
IN_FLIGHT = 4 * MAX_CHANNELS


class MessageSignals:
    def __init__(self, post: Callable[[torch.Tensor], Work], receive: Callable[[], torch.Tensor]) -> None:
        """`post` starts to send three int64 on the CPU; `receive` waits for the next three and returns them."""
        self._post = post
        self._receive = receive
        self._counters = [0] * MAX_CHANNELS
        self._sends: deque[Work] = deque()

    def signal(self, channel: int, op: Op, value: int) -> None:
        message = np.array([channel, op, value], dtype=np.uint64).view(np.int64)
        self._sends.append(self._post(torch.from_numpy(message)))
        if len(self._sends) > IN_FLIGHT:
            self._sends.popleft().wait()

    def wait(self, channel: int, compare: Compare, value: int) -> int:
        while not compare.holds(self._counters[channel], value):
            changed, op, operand = self._receive().tolist()
            self._counters[changed] = Op(op).apply(self._counters[changed], operand)
        return self._counters[channel]
