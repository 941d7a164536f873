"""Signals for a transport that has only messages: each travels as (channel, op, value) and is applied on arrival."""

from abc import ABC, abstractmethod
from collections import deque

import numpy as np
import torch
from torch.distributed import Work

from nighttrain.p2p.settings import MAX_CHANNELS
from nighttrain.p2p.transports import Compare, Op

# How far a sender can run ahead of a peer that is not waiting. The benchmark's ranks are never two full steps apart.
IN_FLIGHT = 4 * MAX_CHANNELS


class MessageSignals(ABC):
    def __init__(self) -> None:
        self._counters = [0] * MAX_CHANNELS
        self._sends: deque[Work] = deque()

    def signal(self, channel: int, op: Op, value: int) -> None:
        message = np.array([channel, op, value], dtype=np.uint64).view(np.int64)
        self._sends.append(self._post_signal(torch.from_numpy(message)))
        if len(self._sends) > IN_FLIGHT:
            self._sends.popleft().wait()

    def wait(self, channel: int, compare: Compare, value: int) -> int:
        while not compare.holds(self._counters[channel], value):
            changed, op, operand = self._receive_signal().tolist()
            self._counters[changed] = Op(op).apply(self._counters[changed], operand)
        return self._counters[channel]

    @abstractmethod
    def _post_signal(self, message: torch.Tensor) -> Work:
        """Starts to send three int64 that are on the CPU."""

    @abstractmethod
    def _receive_signal(self) -> torch.Tensor:
        """Waits for the next three."""
