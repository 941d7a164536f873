"""The links to a run's report: on our own server, and on S3."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import prefect
import pytest
from prefect.context import SettingsContext, get_settings_context
from prefect.settings import Settings

from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.published import Published, mark_latest, published
from nighttrain.storage import Location
from nighttrain.tasks.links import flow_run_url, latest_report_url, report_url
from tests.support.records import a_record

REPORT = "runs/abc/attempts/2/report.html"


def get(served, path, **options):
    options.setdefault("auth", tuple(served.login.split(":")))
    return httpx.get(f"{served.ui}/reports/{path}", timeout=60, **options)


def test_our_server_shows_a_report_only_with_its_login_and_until_it_is_pruned(served, place):
    file = place / REPORT
    file.write_bytes(b"<h1>the verdict</h1>")
    Published(file=file).save("abc/2")
    shown = get(served, "abc/2")
    assert (shown.text, shown.headers["Content-Type"]) == ("<h1>the verdict</h1>", "text/html; charset=utf-8")
    assert "default-src 'none'; script-src 'sha256-" in shown.headers["Content-Security-Policy"]
    for auth in (None, ("nighttrain", "güess")):
        refused = get(served, "abc/2", auth=auth)
        assert (refused.status_code, "verdict" in refused.text) == (401, False)
    file.delete_file()
    assert "was pruned" in get(served, "abc/2").text


def test_an_address_reaches_no_file_that_was_not_published(served, tmp_path):
    (tmp_path / "private.html").write_text("private")
    for path in ("..%2Fprefect%2Flogin", "%2e%2e/prefect/served", f"{tmp_path}/private.html", "%00", "abc/3"):
        answer = get(served, path)
        assert (answer.status_code, answer.text.strip()) == (404, "There is no report at this address.")


def test_the_ui_keeps_its_login_where_the_reports_page_looks_for_it():
    scripts = Path(prefect.__ui_v2_static_path__).glob("assets/index-*.js")
    assert any("prefect-password" in script.read_text() for script in scripts)


def test_the_latest_night_is_not_displaced_by_an_older_one_or_by_a_trial(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path))

    def end(night, number=1, started=None, **fields):
        record = a_record(started or night).model_copy(update={"emulated": False, "environment": {}} | fields)
        attempt = Attempt(run_folder(Location(uri=str(tmp_path)), f"night-{night}"), number)
        attempt.write_end(record)
        mark_latest("nightly/full", record, attempt)
        return published("latest/nightly/full").file.uri.removeprefix(f"{tmp_path}/runs/").removesuffix("/report.html")

    assert [end(1), end(2)] == ["night-1/attempts/1", "night-2/attempts/1"]
    assert end(1, number=2, started=3) == "night-2/attempts/1"
    assert end(2, number=2, started=4) == "night-2/attempts/2"
    assert end(5, emulated=True) == "night-2/attempts/2"
    assert end(6, emulated=True, environment={"scheduled_for": "2027-01-06"}) == "night-6/attempts/1"


def test_without_our_server_a_report_on_s3_opens_by_a_url_for_that_file_alone(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-secret-access-key")
    file = bucket / "team a+b/100%25 é#1?" / REPORT
    file.write_bytes(b"<h1>the verdict</h1>", "text/html; charset=utf-8")
    url = report_url(file)
    answer, query = httpx.get(url), parse_qs(urlsplit(url).query)
    assert (answer.text, answer.headers["Content-Type"]) == ("<h1>the verdict</h1>", "text/html; charset=utf-8")
    assert (query["X-Amz-Expires"], "a-secret-access-key" in url) == (["604800"], False)
    assert report_url(Location(uri=str(tmp_path)) / REPORT) is None


def test_no_link_holds_a_session_token(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path))
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a-session-token")
    assert report_url(bucket / REPORT) is None
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr(Location, "s3_region", "eu-west-3")  # finding it out would ask AWS
    assert report_url(Location(uri="s3://team/a b") / REPORT) == (
        "https://s3.console.aws.amazon.com/s3/object/team"
        "?region=eu-west-3&prefix=a%20b%2Fruns%2Fabc%2Fattempts%2F2%2Freport.html"
    )


@pytest.mark.parametrize(
    ("settings", "ui"),
    [
        ({"API_URL": "https://me:hunter22@prefect.test/api"}, "https://prefect.test"),
        ({"API_URL": "http://127.0.0.1:9/api", "UI_URL": "https://nights.test/"}, "https://nights.test"),
        ({"API_URL": "http://127.0.0.1:9/api", "SERVER_UI_ENABLED": "false"}, None),
    ],
)
def test_links_lead_to_the_ui_if_there_is_one_and_hold_no_password(settings, ui, monkeypatch):
    for name, value in settings.items():
        monkeypatch.setenv(f"PREFECT_{name}", value)
    with SettingsContext(profile=get_settings_context().profile, settings=Settings()):
        assert flow_run_url("abc") == (ui and f"{ui}/runs/flow-run/abc")
        assert latest_report_url("nightly/full") == (ui and f"{ui}/artifacts/key/nightly-full-report")


THEIR_FLOW = """
from prefect import flow
from nighttrain.flows import open_run

@flow
def weekly():
    with open_run("team/weekly", {"data.path": "gone"}, stages=["ingest"]):
        pass

weekly(return_state=True)
"""


@pytest.mark.slow
def test_a_report_that_no_address_opens_is_shown_in_the_ui_as_text(served, tmp_path):
    (tmp_path / "weekly.py").write_text(THEIR_FLOW)
    env = os.environ | served.env | {"NIGHTTRAIN_HOME": str(tmp_path / "home")}  # to which the server is another's
    done = subprocess.run([sys.executable, "weekly.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    [run] = tmp_path.glob("home/storage/runs/*")
    [report] = [one for one in served.of_run("artifacts", run.name) if one["key"] == "team-weekly-report"]
    assert report["data"].startswith("#"), done.stderr
    assert "gone does not exist" in report["data"]
