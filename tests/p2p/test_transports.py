"""What every transport promises."""

import os
import signal
import time

import pytest
import torch

from nighttrain.p2p.settings import P2PSettings
from nighttrain.p2p.signal.measure import sweep
from nighttrain.p2p.transports import Compare, Op
from tests.p2p.ranks import run_pair

needs_gpus = [pytest.mark.gpu, pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")]
ON_CPU = ["gloo", "shm", "tests.p2p.host_buffers:cuda_ring"]
EVERY = [*ON_CPU, pytest.param("nccl", marks=needs_gpus), pytest.param("cuda", marks=needs_gpus)]
TINY_RINGS = {"staging_size": 1000, "gpu_staging_size": 30_000, "depth": 2}
TOP = (1 << 64) - 1


def random_bytes(size, seed, device):
    return torch.randint(256, (size,), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed)).to(device)


def send_every_size(end, side, sizes=(1, 56, 57, 999, 1000, 1001, 2000, 65_536, 200_003, 3)):
    wrong = []
    for size in sizes:
        mine, theirs = (random_bytes(size, size + each, end.device) for each in (side, 1 - side))
        one_way, two_way = torch.zeros_like(mine), torch.zeros_like(mine)
        for sender in (0, 1):
            end.send(mine) if side == sender else end.recv(one_way)
        end.exchange(mine, two_way)
        if not (one_way.equal(theirs) and two_way.equal(theirs)):
            wrong.append(size)
    return wrong


@pytest.mark.parametrize("transport", EVERY)
def test_messages_far_larger_than_the_buffers_arrive_both_ways_at_once(transport):
    assert run_pair(send_every_size, transport, **TINY_RINGS) == [[], []]


def set_add_and_compare(end, side):
    steps = [
        (Op.SET, 5, Compare.EQ, 5),
        (Op.ADD, 2, Compare.NE, 5),
        (Op.SET, TOP, Compare.GT, 1 << 63),
        (Op.ADD, 4, Compare.LT, 4),
        (Op.SET, 1, Compare.LE, 1),
        (Op.ADD, 1 << 40, Compare.GE, 2),
    ]
    seen = []
    for number, (op, operand, compare, value) in enumerate(steps, start=1):
        if side == 0:
            end.signal(31, op, operand)
            end.wait(0, Compare.EQ, number)
        else:
            seen.append(end.wait(31, compare, value))
            end.signal(0, Op.ADD, 1)
    return [*seen, end.wait(30, Compare.GE, 0)]


@pytest.mark.parametrize("transport", EVERY)
def test_signals_are_unsigned_64_bit_counters(transport):
    assert run_pair(set_add_and_compare, transport) == [[0], [5, 7, TOP, 3, 1, 1 + (1 << 40), 0]]


def sweep_twice(end, side):
    settings = P2PSettings(channels=2, signal_count=1, warmup=0)
    return [timing.fault for _ in range(2) for timing in sweep(end, side, settings, lambda: None)]


@pytest.mark.parametrize("transport", EVERY)
def test_a_signal_sweep_does_not_depend_on_where_the_counters_stand(transport):
    assert run_pair(sweep_twice, transport) == [[""] * 4] * 2


def wait_for_a_silent_peer(end, side):
    if side == 1:
        time.sleep(600)
    end.wait(0, Compare.GE, 1)


@pytest.mark.parametrize("transport", [*ON_CPU[:2], *EVERY[3:]])
def test_a_wait_has_a_deadline(transport):
    [error] = run_pair(wait_for_a_silent_peer, transport, only=[0], timeout_s=1 if transport in ON_CPU else 20)
    assert isinstance(error, TimeoutError | RuntimeError)


def receive_from_a_killed_peer(end, side):
    into = torch.zeros(8, dtype=torch.uint8)
    end.exchange(into.clone(), into)
    if side == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    end.recv(into)


@pytest.mark.parametrize("transport", ["gloo", "shm"])
def test_a_dead_peer_is_noticed_without_waiting_for_the_deadline(transport):
    error, peer = run_pair(receive_from_a_killed_peer, transport, timeout_s=3600)
    assert isinstance(error, ConnectionError | RuntimeError)
    assert peer == "died"
