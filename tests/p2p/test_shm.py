import os
import time
from pathlib import Path

import pytest
import torch

from nighttrain.cluster.jobs.rendezvous import host_store
from nighttrain.p2p.sendrecv import measure as sendrecv
from nighttrain.p2p.settings import P2PSettings
from nighttrain.p2p.signal import measure as signal
from nighttrain.p2p.transports import Op
from nighttrain.p2p.transports.shm import SEGMENT_LABEL
from tests.p2p.ranks import TIMEOUT_S, end_of_pair, run, run_pair, started
from tests.p2p.test_transports import send_every_size


@pytest.mark.parametrize(
    "ring",
    [
        {"staging_size": 7, "depth": 1, "chunk_size": 3, "sizes": [1, 7, 8, 56, 57, 100]},
        {"staging_size": 50_001, "depth": 3, "chunk_size": 9001, "sizes": [1023, 1025, 50_001, 700_001]},
        {"sizes": [(8 << 20) + 33], "iterations": 1, "warmup": 0},
    ],
)
def test_the_compiled_loop_delivers_through_any_ring(ring):
    assert run("sendrecv", transports="shm", **ring).status == "completed"


def run_both_on_one_core(end, side):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    settings = P2PSettings(sizes=[8, "2M"], iterations=3, warmup=0, channels=1, signal_count=20)
    return [t.fault for sweep in (sendrecv.sweep, signal.sweep) for t in sweep(end, side, settings, lambda: None)]


def test_two_ranks_can_share_one_core():
    assert run_pair(run_both_on_one_core, "shm") == [[""] * 6] * 2


def wait_for_a_late_peer(end, side):
    allowed = os.sched_getaffinity(0)
    time.sleep(0.5 * side)
    before = time.process_time()
    list(signal.sweep(end, side, P2PSettings(channels=1, signal_count=1), lambda: None))
    return time.process_time() - before, os.sched_getaffinity(0) == allowed


def test_a_long_wait_sleeps_and_affinity_is_left_as_it_was():
    (cpu_s, first_kept), (_, second_kept) = run_pair(wait_for_a_late_peer, "shm")
    assert cpu_s < 0.25
    assert first_kept
    assert second_kept


def segments(pid):
    held = [str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.exists()]
    return {name for name in held + Path(f"/proc/{pid}/maps").read_text().splitlines() if SEGMENT_LABEL in name}


def test_a_segment_has_no_name_to_outlive_a_kill_even_before_the_peer_attaches():
    store = host_store("127.0.0.1", TIMEOUT_S)
    store.set("started/1", "")
    with started(end_of_pair, [(send_every_size, "shm", P2PSettings(), store.port, 0)]) as [(process, _)]:
        assert Path(store.get("pair/segment").decode()).stat().st_nlink == 0
        store.wait(["pair/attached/0"])
        assert segments(process.pid)
        assert all("/memfd:" in name for name in segments(process.pid))


def misuse(end, side):
    def close_then_send():
        end.close()
        end.send(torch.zeros(1, dtype=torch.uint8))

    refused = []
    for call in (lambda: end.signal(32, Op.SET, 1), lambda: end.send(torch.zeros(8)[::2]), close_then_send):
        with pytest.raises((IndexError, ValueError)) as error:
            call()
        refused.append(error.type)
    return refused, segments(os.getpid())


def test_misuse_raises_instead_of_touching_memory_and_closing_frees_the_segment():
    assert run_pair(misuse, "shm") == [([IndexError, ValueError, ValueError], set())] * 2
