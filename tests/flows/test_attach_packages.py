import json

import pytest

from nighttrain.cluster.providers.local.packages import environment_with
from tests.flows.test_attach import TOKEN, their_cluster
from tests.support.commands import ending, started
from tests.support.wheels import write_wheel


@pytest.mark.slow
@pytest.mark.extended
def test_ray_installs_the_packages_that_the_nodes_lack_and_a_job_imports_them(served, tmp_path):
    python, _ = environment_with([write_wheel(tmp_path, "other")])  # it has pip, and is small enough to copy
    (tmp_path / "project").mkdir()
    with their_cluster(python) as api:
        settings = {
            "cluster.provider": "attach",
            "cluster.address": api.address,
            "cluster.python": python,
            "cluster.logical_gpus": "true",
            "storage.uri": tmp_path / "storage",
            "code.packages": json.dumps([write_wheel(tmp_path)]),
            "stages": "[mine]",
            "jobs.mine.run": "python -c 'import their_lib; print(dict(answer=their_lib.ANSWER))'",
            "jobs.mine.launcher": "torchrun",
            "jobs.mine.metrics.answer": "higher",
        }
        with started("nightly", settings, cwd=tmp_path / "project", env={"RAY_AUTH_TOKEN": TOKEN}) as process:
            status, record, screen = ending(process)
    assert status == 0, screen
    assert record.environment["packages"]["their_lib"] == "1.0"
    assert record.stage("mine").metric("mine.answer").value == 42
