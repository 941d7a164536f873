import pytest
import torch

from nighttrain.p2p.sendrecv.measure import measure
from nighttrain.p2p.sendrecv.payloads import TILE, fill, find_fault
from nighttrain.p2p.settings import P2PSettings


def messages(rows, size, side=0, first=0):
    made = torch.empty((rows, size), dtype=torch.uint8)
    fill(made, side, first)
    return made


def test_every_byte_differs_from_its_neighbour_and_from_earlier_messages():
    made = messages(256, 5000, first=1000)
    assert (made[:, 1:] != made[:, :-1]).all()
    assert (made[1:] != made[0]).all()


@pytest.mark.parametrize("position", [0, TILE - 1, TILE, 2 * TILE + 4])
def test_one_wrong_bit_is_located(position):
    made = messages(2, 2 * TILE + 5, first=7)
    assert find_fault(made, 0, 7) == ""
    made[1, position] ^= 1
    assert find_fault(made, 0, 7).startswith(f"byte {position} of message 8 ")


@pytest.mark.parametrize("block", [4096, 1 << 17, TILE])
def test_swapped_blocks_are_found(block):
    assert find_fault(messages(1, 2 * block).roll(block, 1), 0, 0)


def test_a_message_that_comes_back_to_its_sender_is_found():
    assert find_fault(messages(1, 4, side=0), 1, 0)


def test_only_the_loop_is_timed_and_the_warm_up_is_left_out():
    durations = iter([10**9] * 3 + [4000] * 30)

    def loop(side, direction, outgoing, incoming):
        stamps = [0]
        for _ in outgoing:
            stamps.append(stamps[-1] + next(durations))
        return stamps

    timing = measure(loop, torch.device("cpu"), 0, "one-way", 8, P2PSettings(warmup=3, iterations=30))
    assert timing.microseconds == [2.0] * 30
    assert timing.fault.startswith("byte 0 of message 0 ")  # this loop delivers nothing
