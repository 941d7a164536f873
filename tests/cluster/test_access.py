import socket

import pytest

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.jobs.submit import run_job
from nighttrain.cluster.providers.attach.access import headers
from nighttrain.cluster.spec import JobSpec, StageContext
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan


@pytest.mark.parametrize(
    ("environment", "sent"),
    [
        ({}, None),
        ({"RAY_AUTH_MODE": "disabled"}, None),
        ({"RAY_AUTH_MODE": "token"}, "Bearer from-the-file"),
        ({"RAY_AUTH_TOKEN_PATH": "~/.ray/auth_token"}, "Bearer from-the-file"),
        ({"RAY_AUTH_TOKEN": "given"}, "Bearer given"),
    ],
)
def test_rays_default_token_is_sent_only_in_token_mode(tmp_path, monkeypatch, environment, sent):
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray/auth_token").write_text("from-the-file\n")
    for name, value in {"HOME": str(tmp_path), **environment}.items():
        monkeypatch.setenv(name, value)
    assert headers().get("Authorization") == sent


def test_a_head_that_never_answers_is_asked_once_by_a_stage_whose_deadline_passes_meanwhile(tmp_path, monkeypatch):
    monkeypatch.setattr("nighttrain.cluster.jobs.api.SHORTEST_TIMEOUT_S", 0.1)
    plan = make_plan(Request("p2p/signal", tmp_path))
    context = StageContext(run_folder=plan.settings.storage.location, attempt=1, job_id="job", layout=plan.layout)
    spec = JobSpec(stage="signal", function="any:thing", context=context, arguments={}, timeout_s=0.3)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        api = JobsApi(f"http://127.0.0.1:{frozen.getsockname()[1]}")
        result = run_job(api, spec, log_file=tmp_path / "log", stall_s=60, on_progress=print, project=None)
        frozen.setblocking(False)
        frozen.accept()[0].close()
        with pytest.raises(BlockingIOError):
            frozen.accept()
    assert result.failure.message.startswith(f"the stage missed its deadline; the Ray head at {api.address} does not")
