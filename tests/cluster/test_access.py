import contextlib
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from nighttrain.cluster.jobs.api import AccessDenied, JobsApi
from nighttrain.cluster.jobs.submit import run_job
from nighttrain.cluster.providers.attach.access import headers
from nighttrain.cluster.providers.attach.provider import _api
from nighttrain.cluster.spec import JobSpec, StageContext
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan
from nighttrain.errors import InfrastructureError
from tests.support.certificates import private_ca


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


@contextlib.contextmanager
def gateway(answer, tls=None):
    """`answer` gets the request and its body, and returns a status and headers."""

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            status, sent = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response_only(status)
            for header in sent.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"[]")

        do_GET = do_POST = handle_any

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_redirect_keeps_its_method_and_token_but_never_leaves_the_host():
    seen = []

    def answer(request, body):
        seen.append((request.command, request.path, request.headers["Authorization"], bool(body)))
        if request.command == "GET":
            return 302, {"Location": "http://127.0.0.2:9/login?state=secret"}
        return (200, {}) if request.path.startswith("/ray") else (301, {"Location": f"/ray{request.path}"})

    with gateway(answer) as address:
        (api := JobsApi(address, {"Authorization": "t"})).submit("job", "true", {})
        assert seen[1:] == [("POST", "/ray/api/jobs/", "t", True)]
        with pytest.raises(AccessDenied, match=r"302 to GET /api/jobs/: http://127.0.0.2:9/login$"):
            api.unfinished_jobs()


def test_a_token_that_is_replaced_in_its_file_is_read_again(tmp_path, monkeypatch):
    (file := tmp_path / "token").write_text("old")
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(file))
    with gateway(lambda request, _: (200 if request.headers["Authorization"] == "Bearer new" else 401, {})) as address:
        api = _api(SimpleNamespace(place={"address": address, "python": "python"}, cluster_id="c"))
        with pytest.raises(AccessDenied):
            api.unfinished_jobs()
        file.write_text("new")
        assert api.unfinished_jobs() == []


def test_the_jobs_client_trusts_what_rays_own_does(tmp_path, monkeypatch):
    certificate, tls = private_ca(tmp_path)
    with gateway(lambda *_: (200, {}), tls) as address:
        with pytest.raises(InfrastructureError, match="CERTIFICATE_VERIFY_FAILED"):
            JobsApi(address).unfinished_jobs()
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert JobsApi(address).unfinished_jobs() == []


def test_prefects_setting_for_a_private_ca_is_followed(tmp_path):
    certificate, tls = private_ca(tmp_path)
    program = "from nighttrain.deployments.server import prefect_server\nwith prefect_server(): pass"
    with gateway(lambda *_: (200, {}), tls) as address:
        statuses = [
            subprocess.run([sys.executable, "-c", program], env=os.environ | {"PREFECT_API_URL": address} | trust)
            for trust in ({}, {"PREFECT_API_SSL_CERT_FILE": str(certificate)})
        ]
    assert [one.returncode for one in statuses] == [1, 0]
