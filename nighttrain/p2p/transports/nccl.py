"""The baseline for GPU memory: torch.distributed's NCCL. It takes over the process's default group while it is open."""

import os
import time
from datetime import timedelta
from typing import cast

import torch
import torch.distributed as dist

from nighttrain.p2p.transports import Endpoint
from nighttrain.p2p.transports.messages import MessageSignals


class NcclTransport(MessageSignals):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        self.device = endpoint.device
        self._endpoint = endpoint
        self._peer = 1 - endpoint.side
        self._unfinished = False
        if interface := os.environ.get("GLOO_SOCKET_IFNAME"):
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
        # NCCL's watchdog ends the process, so it gets more time than our own deadline, which names the peer.
        timeout = timedelta(seconds=2 * endpoint.settings.timeout_s)
        dist.init_process_group(
            "nccl", store=endpoint.store, rank=endpoint.side, world_size=2, timeout=timeout, device_id=self.device
        )
        # A group runs its operations in order, so two ranks that both send first could wait for each other for ever.
        self._signals_from = [cast(dist.ProcessGroup, dist.new_group(timeout=timeout)) for _ in range(2)]
        self._arrived = torch.zeros(3, dtype=torch.int64, device=self.device)
        for sender in range(2):  # a group's first send blocks until the peer connects, so connect them in turn
            if sender == endpoint.side:
                self._finish(self._post_signal(torch.zeros(3, dtype=torch.int64)))
            else:
                self._receive_signal()

    def send(self, message: torch.Tensor) -> None:
        self._transfer(dist.P2POp(dist.isend, message, self._peer))

    def recv(self, into: torch.Tensor) -> None:
        self._transfer(dist.P2POp(dist.irecv, into, self._peer))

    def exchange(self, message: torch.Tensor, into: torch.Tensor) -> None:
        self._transfer(dist.P2POp(dist.isend, message, self._peer), dist.P2POp(dist.irecv, into, self._peer))

    def close(self) -> None:
        if self._unfinished:  # an orderly end would wait for the transfer that never finished
            for group in (*self._signals_from, dist.group.WORLD):
                if group is not None:
                    group.abort()
        dist.destroy_process_group()

    def _transfer(self, *operations: dist.P2POp) -> None:
        for work in dist.batch_isend_irecv(list(operations)):
            self._finish(work)

    def _finish(self, work: dist.Work) -> None:
        """`Work.wait` only orders streams, and with a timeout it polls too slowly to time anything by."""
        deadline = time.monotonic() + self._endpoint.settings.timeout_s
        self._unfinished = True
        while not work.is_completed():
            if time.monotonic() > deadline:
                raise self._endpoint.timeout_error()
        work.wait()
        self._unfinished = False

    def _post_signal(self, message: torch.Tensor) -> dist.Work:
        work = dist.isend(message.to(self.device), self._peer, self._signals_from[self._endpoint.side])
        assert work is not None  # None is for a rank outside the group
        return work

    def _receive_signal(self) -> torch.Tensor:
        work = dist.irecv(self._arrived, self._peer, self._signals_from[self._peer])
        assert work is not None
        self._finish(work)
        return self._arrived
