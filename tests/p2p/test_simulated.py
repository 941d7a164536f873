"""The real `nccl` and `cuda` transports and their timing, on simulated GPUs."""

import pytest
import torch
import torch.distributed as dist

from nighttrain.p2p.run import RankContext, run_rank
from nighttrain.p2p.settings import P2PSettings
from nighttrain.p2p.transports import Endpoint, find_factory
from nighttrain.p2p.transports.symmetric import PairStore
from nighttrain.record import GPU_UUIDS, RAN_WITH
from tests.p2p.ranks import QUICK
from tests.p2p.simulated_links import linked_gpus, on_each
from tests.p2p.test_transports import TINY_RINGS, random_bytes, set_add_and_compare

NVLINK = "Pattern 4, crossNic 0, nChannels 12, bw 20/20, type NVL/PIX\nChannel 00/1 : 0[2] -> 1[3] via P2P/CUMEM\n"


def run(benchmark, gpus=(2, 3), **settings):
    chosen = P2PSettings(**QUICK | TINY_RINGS | {"transports": "nccl,cuda", "timeout_s": 20} | settings)

    def rank(store, number, device):
        result = run_rank(
            benchmark, chosen, RankContext(store, number, len(gpus), "a", device, "A100"), lambda *_: None
        )
        assert torch.cuda.current_device() == device.index
        return result

    with linked_gpus(lambda: NVLINK):
        return on_each(rank, gpus)[0]


def at_both_ends(script, transport):
    def end(store, side, device):
        return script(find_factory(transport)(Endpoint(store, side, side, 1 - side, device, P2PSettings())), side)

    with linked_gpus():
        return on_each(end, (2, 3))


@pytest.mark.parametrize("benchmark", ["sendrecv", "signal"])
def test_every_gpu_is_measured_with_cuda_events_and_recorded(benchmark):
    result = run(benchmark, gpus=(0, 1, 2, 3))
    assert [check.passed for check in result.checks] == [True, True]
    labels = {(metric.labels["transport"], metric.labels["link"], metric.labels["clock"]) for metric in result.metrics}
    assert labels == {(name, link, "gpu") for name in ("nccl", "cuda") for link in ("a/0:a/1", "a/2:a/3")}
    ran_with = result.details[RAN_WITH]
    assert (ran_with["NCCL path within nodes"], ran_with[GPU_UUIDS].count("GPU-")) == ("NVLink", 4)
    assert "The cluster file says A100, but this ran on NVIDIA H100 80GB HBM3 on a." in result.notes


def test_bus_bandwidth_is_what_one_rank_sends():
    metrics = run("sendrecv", sizes=70_001, directions="two-way", transports="nccl").metrics
    figures = {metric.name: metric.value for metric in metrics}
    assert figures["sendrecv.bus_bandwidth_gb_s"] == pytest.approx(
        70_001 / figures["sendrecv.latency_us"] / 1000, rel=1e-3
    )
    assert figures["sendrecv.bandwidth_gb_s"] == pytest.approx(2 * figures["sendrecv.bus_bandwidth_gb_s"], rel=1e-3)


def what_memory_holds_on_return(end, side):
    mine, theirs = (random_bytes(100, each, "cpu") for each in (side, 1 - side))
    exchanged, received = (torch.zeros(100, dtype=torch.uint8, device=end.device) for _ in range(2))
    end.exchange(mine.to(end.device), exchanged)
    is_whole = exchanged.host.equal(theirs)
    if side == 0:
        end.send(mine.to(end.device))
        end.synchronize()
        return is_whole
    end.recv(received)
    return is_whole and received.host.equal(theirs)


@pytest.mark.parametrize("transport", ["nccl", "cuda"])
def test_a_receive_returns_only_once_the_bytes_are_there(transport):
    assert at_both_ends(what_memory_holds_on_return, transport) == [True, True]


def test_nccl_carries_counters_though_no_send_ends_before_its_receive():
    def script(end, side):
        seen = set_add_and_compare(end, side)
        return len(seen), seen[-1]

    assert at_both_ends(script, "nccl") == [(1, 0), (7, 0)]


def test_ranks_with_different_numbers_of_earlier_peers_agree_on_their_keys():
    """These are the keys of torch 2.11's StoreExchange, whose count runs on from pair to pair."""
    shared = dist.HashStore()
    stores = PairStore(shared), PairStore(shared)
    first, second = (dist.PrefixStore("0", store) for store in stores)
    first.set("CUDASymmetricMemory/6/0", "handle of 0")
    second.set("CUDASymmetricMemory/0/1", "handle of 1")
    assert (first.check(["CUDASymmetricMemory/6/1"]), second.check(["CUDASymmetricMemory/0/0"])) == (True, True)
    assert first.get("CUDASymmetricMemory/6/1") == b"handle of 1"
    assert not first.check(["CUDASymmetricMemory/7/1"])


def test_gloo_joins_through_a_pair_store():
    store = PairStore(dist.HashStore())
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        dist.all_reduce(total := torch.ones(1))
    finally:
        dist.destroy_process_group()
    assert total == 1
