import pytest

from nighttrain.configs.model import RunSettings
from nighttrain.errors import InfrastructureError
from nighttrain.tasks import admission


def settings(**cluster):
    return RunSettings(cluster=cluster, deadlines={"queue_s": 0.1})


def test_only_runs_that_share_a_machine_or_a_cluster_wait(monkeypatch):
    said = []
    monkeypatch.setattr(admission, "say", said.append)
    with admission.taking_turns(settings()):
        for other in (
            settings(exclusive=False),
            settings(provider="aws"),
            settings(provider="attach", address="127.0.0.1:9"),
        ):
            with admission.taking_turns(other):
                assert not said
        with pytest.raises(InfrastructureError, match="queue_s"), admission.taking_turns(settings()):
            pass
    with admission.taking_turns(settings()):
        assert len(said) == 1
