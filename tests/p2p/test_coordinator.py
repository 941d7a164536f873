import time

import pytest
from torch.distributed import HashStore

from nighttrain.errors import InfrastructureError, UserCodeError
from nighttrain.p2p.coordinator import Coordinator


def test_a_rank_that_never_comes_is_named_by_the_deadline():
    coordinator = Coordinator(HashStore(), "test", 0, timeout_s=0.01)
    coordinator.post("start")
    with pytest.raises(InfrastructureError, match="rank 1, 2 did not respond"):
        coordinator.wait_for("start", range(3))


def test_the_deadline_moves_on_while_another_rank_works(monkeypatch):
    monkeypatch.setattr("nighttrain.p2p.coordinator.PROGRESS_EVERY_S", 0)
    store = HashStore()
    waiting, working = (Coordinator(store, "test", rank, timeout_s=0.05) for rank in (0, 1))
    finish = time.monotonic() + 0.4

    def work():
        working.store.add("heartbeats", 1)
        if time.monotonic() > finish:
            working.post("round", "done")

    waiting.report_progress(work)
    waiting.wait_for("round", [1])
    assert waiting.read("round", [1]) == [b"done"]


def test_a_store_can_be_used_again_after_a_failure():
    store = HashStore()
    for message in ("lost", "lost again"):
        with (
            pytest.raises(InfrastructureError, match=f"^{message}$"),
            Coordinator(store, "test", 0, 1).sharing_failure(),
        ):
            raise InfrastructureError(message)


def test_every_rank_raises_the_first_failure():
    store = HashStore()
    for rank, error in enumerate([UserCodeError("the cause"), InfrastructureError("an effect")]):
        with pytest.raises(UserCodeError, match="the cause"), Coordinator(store, "test", rank, 1).sharing_failure():
            raise error
