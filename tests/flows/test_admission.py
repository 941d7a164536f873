from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from nighttrain.configs.model import RunSettings
from nighttrain.errors import InfrastructureError
from nighttrain.tasks import admission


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
