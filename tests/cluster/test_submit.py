"""Following a job, against a stand-in for the head."""

import httpx

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.jobs.submit import run_job
from nighttrain.cluster.spec import JobSpec, StageContext
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan


def head_with_a_silent_job(request):
    if request.url.path == "/api/v0/logs/file":
        is_log = request.url.params["filename"].endswith(".log")
        return httpx.Response(200, content=b"before\ncaf\xe9\nafter\n" if is_log else b"")
    if request.url.path == "/api/jobs/job":
        return httpx.Response(200, json={"status": "RUNNING", "driver_node_id": "head"})
    return httpx.Response(200, json=[]) if request.url.path == "/api/jobs/" else httpx.Response(404)


def test_output_that_is_not_utf_8_costs_neither_the_log_nor_the_stall_check(tmp_path):
    plan = make_plan(Request("p2p/signal", tmp_path))
    context = StageContext(run_folder=plan.settings.storage.location, attempt=1, job_id="job", layout=plan.layout)
    spec = JobSpec(stage="signal", function="any:thing", context=context, arguments={}, timeout_s=600)
    api = JobsApi("http://127.0.0.1", has_our_code=True)
    api._client = httpx.Client(base_url=api.address, transport=httpx.MockTransport(head_with_a_silent_job))
    result = run_job(api, spec, log_file=tmp_path / "log", stall_s=0, on_progress=print, project=None)
    assert result.failure.message.startswith("no progress for 0 s")
    assert (tmp_path / "log").read_text().startswith("before\ncaf\\xe9\nafter\n")
