"""Transports with one fault each, to be named as `tests.p2p.faulty:NAME` in `p2p.transports`."""

import os
import signal
import time

import torch

from nighttrain.p2p.transports import Op
from nighttrain.p2p.transports.shm import ShmTransport

DELAY_S = 0.02
SLOW_LINK_S = 0.15
TOKEN = 1  # the size of the messages by which the loops line up


class Received(ShmTransport):
    """Passes each payload that it receives through `damage`."""

    def recv(self, into):
        arrived = torch.empty_like(into)
        super().recv(arrived)
        self.damage(arrived, into)

    def exchange(self, message, into):
        arrived = torch.empty_like(into)
        super().exchange(message, arrived)
        if len(into) > TOKEN:
            self.damage(arrived, into)


class DropsAByte(Received):
    def damage(self, arrived, into):
        into[:-1] = arrived[:-1]


class RepeatsAByte(Received):
    def damage(self, arrived, into):
        into.copy_(arrived)
        into[2] = arrived[1]


class ReordersBytes(Received):
    def damage(self, arrived, into):
        into.copy_(arrived)
        into[1:3] = arrived[1:3].flip(0)


class RepeatsAMessage(Received):
    """Only the third, and only on one rank."""

    count = 0

    def damage(self, arrived, into):
        self.count += 1
        into.copy_(self.previous if (self.count, self._endpoint.rank) == (3, 1) else arrived)
        self.previous = arrived


class DelaysReceives(Received):
    """On one rank only, and its peer's sends return at once."""

    def delay_s(self):
        return DELAY_S * self._endpoint.side

    def damage(self, arrived, into):
        time.sleep(self.delay_s())
        into.copy_(arrived)


class DelaysOnePair(DelaysReceives):
    """Healthy links have a delay too, beside which the noise of a busy machine is small."""

    def is_slow(self):
        return {self._endpoint.rank, self._endpoint.peer} == {1, 2}

    def delay_s(self):
        return SLOW_LINK_S if self.is_slow() else SLOW_LINK_S / 20

    def wait(self, channel, compare, value):
        time.sleep(self.delay_s())
        return super().wait(channel, compare, value)


class DelaysOneRank(DelaysOnePair):
    def is_slow(self):
        return 2 in (self._endpoint.rank, self._endpoint.peer)


class AddsTwice(ShmTransport):
    def signal(self, channel, op, value):
        super().signal(channel, op, value * 2 if op is Op.ADD else value)


class Dies(ShmTransport):
    ending = signal.SIGKILL

    def recv(self, into):
        if self._endpoint.rank == 1:
            os.kill(os.getpid(), self.ending)
        super().recv(into)


class Freezes(Dies):
    ending = signal.SIGSTOP


class HasABug(ShmTransport):
    def recv(self, into):
        if self._endpoint.rank == 1:
            raise KeyError("oops")
        super().recv(into)
