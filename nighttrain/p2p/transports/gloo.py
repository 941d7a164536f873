"""The baseline for host memory: torch.distributed's Gloo, on the interface that GLOO_SOCKET_IFNAME names."""

from datetime import timedelta

import torch
import torch.distributed as dist

from nighttrain.p2p.transports import Endpoint
from nighttrain.p2p.transports.messages import MessageSignals

DATA_TAG, SIGNAL_TAG = 0, 1


class GlooTransport(MessageSignals):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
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

    def close(self) -> None:
        del self._sends, self._group  # the last references: Gloo's sockets and threads end with them

    def _post_signal(self, message: torch.Tensor) -> dist.Work:
        return self._group.send([message], self._peer, SIGNAL_TAG)

    def _receive_signal(self) -> torch.Tensor:
        self._group.recv([self._arrived], self._peer, SIGNAL_TAG).wait()
        return self._arrived
