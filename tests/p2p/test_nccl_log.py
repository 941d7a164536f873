"""The lines follow the format strings in NCCL's and aws-ofi-nccl's source."""

import os
from pathlib import Path

import pytest

from nighttrain.p2p.transports.nccl_log import NcclLog, path_taken

RINGS = "Pattern 4, crossNic 0, nChannels 2, bw 20.000000/20.000000, type {}/PIX, sameChannels 1\n"
DIRECT = "Channel 00/1 : 0[0] -> 1[1] via P2P/CUMEM/read\n"
NETWORK = "Channel 00/1 : 0[0] -> 1[0] [send] via NET/{}\n"


@pytest.mark.parametrize(
    ("earlier", "log", "path"),
    [
        ("", RINGS.format("NVL") + DIRECT, "NVLink"),
        ("", RINGS.format("PHB") + DIRECT, "PCIe"),
        ("", DIRECT, "NVLink or PCIe"),
        ("", "Channel 00 : 0[0] -> 1[1] via SHM/direct/direct\n", "PCIe through host memory"),
        ("", NETWORK.format("Socket/0/Shared"), "sockets"),
        ("NET/IB : Using [0]mlx5_0:1/IB [RO]\n", NETWORK.format("IB/0/GDRDMA/Shared"), "InfiniBand with GPUDirect"),
        ("NET/IB : Using [0]mlx5_0:1/RoCE [RO]\n", NETWORK.format("IB/0"), "RoCE"),
        (
            "NET/OFI Selected provider is efa, fabric is efa\n",
            NETWORK.format("Libfabric/3/GDRDMA"),
            "EFA with GPUDirect",
        ),
        ("NET/OFI Selected Provider is tcp\n", NETWORK.format("AWS Libfabric/0"), "libfabric over tcp"),
        (RINGS.format("NVL") + DIRECT, "", "unknown"),
    ],
)
def test_the_path_is_read_from_the_log(earlier, log, path):
    assert path_taken(log, earlier) == path


@pytest.mark.parametrize(("level", "shown"), [("", 1), ("WARN", 1), ("info", 2)])
def test_the_user_still_gets_the_log_that_they_asked_for(monkeypatch, tmp_path, level, shown):
    monkeypatch.setattr(os, "environ", {"NCCL_DEBUG": level, "NCCL_DEBUG_FILE": str(tmp_path / "nccl.%p")})
    log = NcclLog()
    Path(os.environ["NCCL_DEBUG_FILE"]).write_text("a:1:1 [0] NCCL INFO Channel\na:1:1 [0] net.cc:9 NCCL WARN lost\n")
    log.pass_on()
    log.pass_on()
    assert (os.environ["NCCL_DEBUG"], "Channel" in log.read()) == ("INFO", True)
    assert len((tmp_path / f"nccl.{os.getpid()}").read_text().splitlines()) == shown
