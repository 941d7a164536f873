from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from nighttrain.configs.model import RunSettings
from nighttrain.errors import InfrastructureError
from nighttrain.tasks import admission
from tests.support.commands import wait_until


def turn(said, **cluster):
    settings = RunSettings(cluster=cluster, deadlines={"queue_s": 0.1})
    log = SimpleNamespace(during=nullcontext)
    run = SimpleNamespace(settings=settings, say=said.append, show_progress=lambda *_: None, progress_log=log)
    return admission.taking_turns(run)


def test_only_runs_that_share_a_machine_or_a_cluster_wait():
    said = []
    with turn(said):
        for other in ({"exclusive": False}, {"provider": "aws"}, {"provider": "attach", "address": "127.0.0.1:9"}):
            with turn(said, **other):
                assert not said
        with pytest.raises(InfrastructureError, match="queue_s"), turn(said):
            pass
    with turn(said):
        assert len(said) == 1


@pytest.mark.slow
def test_a_run_that_waits_for_its_turn_keeps_saying_so_and_can_be_cancelled(served, tmp_path):
    with turn([]):
        run_id = served.start("p2p/signal", parameters={"overrides": {"storage.uri": str(tmp_path)}})
        wait_until(lambda: "s: waiting for another run" in served.log(run_id), "a line of progress", pause_s=1)
        served.post(f"/flow_runs/{run_id}/set_state", state={"type": "CANCELLING"})
        assert served.ended(run_id)["type"] == "CANCELLED"
    served.assert_logged_as_cancelled(run_id)
