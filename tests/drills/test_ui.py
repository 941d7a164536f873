"""A custom run, its report, Retry and Cancel, clicked in Chromium. Screenshots go to the test's temporary folder."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from nighttrain.results.attempts import read_run
from nighttrain.results.published import Published
from nighttrain.storage import Location
from tests.support.commands import cluster_processes, nighttrain, wait_until

CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")]


@pytest.fixture
def page():
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking", only_loopback]
        )
        context = browser.new_context(viewport={"width": 1500, "height": 1300})
        context.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        yield context.new_page()


def log_in(page, served):
    page.goto(f"{served.ui}/v2")
    page.locator("input[type=password]").fill(served.login)
    page.keyboard.press("Enter")
    expect(page.locator("input[type=password]")).to_be_hidden()


def submit(page, served, deployment, parameters, name=None):
    page.goto(f"{served.ui}/v2/deployments/deployment/{served.deployment(deployment)['id']}/run")
    if name:
        page.get_by_label("Run Name").fill(name)
    page.get_by_role("tab", name="JSON").click()
    page.get_by_role("tabpanel", name="JSON").get_by_role("textbox").click()
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(json.dumps(parameters, default=str))
    page.wait_for_timeout(1000)  # the form takes the editor's text a moment later
    with page.expect_response(re.compile("create_flow_run")) as created:
        page.get_by_role("button", name="Submit").click()
    run_id = created.value.json()["id"]
    page.goto("about:blank")  # its animation would take a core from the run
    return run_id


@pytest.mark.extended
def test_a_runs_page_has_its_typed_name_its_mistyped_setting_and_a_link_to_its_report(served, page, tmp_path):
    log_in(page, served)
    mistyped = submit(page, served, "p2p/signal", {"overrides": {"p2p.signal_cuont": 20}}, name="lr-sweep")
    overrides = {"storage.uri": tmp_path / "storage", "data.path": "gone"}
    refused = submit(page, served, "ingest/fixed", {"overrides": overrides})
    assert [served.ended(run_id)["type"] for run_id in (mistyped, refused)] == ["FAILED", "FAILED"]

    page.goto(f"{served.ui}/v2/runs/flow-run/{mistyped}")
    expect(page.get_by_text("Did you mean p2p.signal_count?").first).to_be_visible()
    expect(page.get_by_text("unknown key p2p.signal_cuont").first).to_be_visible()
    expect(page.get_by_text("lr-sweep", exact=True).first).to_be_visible()
    page.screenshot(path=tmp_path / "mistyped.png")

    page.goto(f"{served.ui}/v2/runs/flow-run/{refused}")
    link = page.get_by_role("link", name=f"{served.ui}/reports/{refused}/1")
    expect(link).to_be_visible()
    page.screenshot(path=tmp_path / "refused.png")
    with page.context.expect_page() as opened:
        link.click()
    expect(opened.value.get_by_role("heading", level=1)).to_contain_text("Failed")
    expect(opened.value.get_by_text("gone does not exist").first).to_be_visible()
    opened.value.screenshot(path=tmp_path / "report.png")

    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("Attempt 1: the report").click()
    expect(page.get_by_role("link", name="Open the report")).to_have_attribute("href", opened.value.url)


@pytest.mark.extended
def test_a_report_asks_for_the_login_and_runs_no_script(served, page, tmp_path):
    file = Location(uri=str(tmp_path / "report.html"))
    change = "document.title = 'changed'"
    file.write_bytes(f'<title>as written</title><script>{change}</script><h1 onclick="{change}">Verdict</h1>'.encode())
    Published(file=file).save("scripted/1")
    page.goto(f"{served.ui}/reports/scripted/1")
    for login, shown in [("nighttrain:guess", "That login is wrong."), (served.login, "Verdict")]:
        page.get_by_label("Login").fill(login)
        page.screenshot(path=tmp_path / "login.png")
        page.keyboard.press("Enter")
        expect(page.get_by_text(shown)).to_be_visible()
    page.reload()
    page.get_by_text("Verdict").click()
    assert page.title() == "as written"


@pytest.mark.extended
def test_a_custom_run_fails_is_retried_is_cancelled_and_is_retried_to_its_end(drill, served, page, tmp_path):
    ui, storage = f"{served.ui}/v2", Location(uri=str(drill.storage))
    overrides = drill.settings | {"ingest.loader": "mock", "ingest.repeats": 1, "deadlines.retries": 0}
    parameters = {"overrides": overrides, "only": ["ingest", "train"], "project": drill.project}
    drill.plant("raise")
    log_in(page, served)
    submit(page, served, "nightly/full", parameters, name="drill")
    [run] = wait_until(lambda: list(drill.storage.glob("runs/*")), "the run to start", 90)

    def visit(name, click=None):
        page.goto(f"{ui}/runs/flow-run/{run.name}")
        expect(page.get_by_role("tab", name="Artifacts")).to_be_visible()
        page.get_by_role("tab", name="Artifacts").click()
        page.wait_for_timeout(3000)  # for the graph to be drawn
        page.screenshot(path=tmp_path / f"{name}.png")
        if click:
            page.get_by_role("button", name="Open menu").first.click()
            page.get_by_role("menuitem", name=click).click()
            with page.expect_response(re.compile("set_state")):
                page.get_by_role("alertdialog").get_by_role("button").last.click()
        page.goto("about:blank")  # its animation would take a core from the cluster

    assert "my model is broken" in served.ended(run.name)["message"]
    first = read_run(storage, run.name)
    drill.plant("pause")
    visit("failed", click="Retry")

    wait_until((drill.project / "triggers/paused").exists, "the second attempt to train")
    wait_until(lambda: "train, after " in served.log(run.name), "the paused stage to log its progress")
    visit("running", click="Cancel")
    wait_until(lambda: not cluster_processes(), "Cancel to end the cluster", 60)
    assert served.ended(run.name)["type"] == "CANCELLED"
    wait_until((run / "attempts/2/record.json").exists, "the record")
    cancelled = read_run(storage, run.name)
    statuses = [stage.status for stage in cancelled.stages]
    assert (cancelled.status, statuses) == ("cancelled", ["completed", "cancelled", "skipped"])
    wait_until(lambda: ("train", "CANCELLED") in served.task_states(run.name), "the stage to show as cancelled", 60)
    served.assert_logged_as_cancelled(run.name)

    visit("cancelled", click="Retry")
    assert served.ended(run.name)["type"] == "COMPLETED"
    visit("completed")
    assert served.call("GET", f"/flow_runs/{run.name}")["name"] == "drill"
    summaries = [one for one in served.of_run("artifacts", run.name) if one["key"] == "nightly-full-summary"]
    assert sorted(one["description"][:9] for one in summaries) == ["Attempt 1", "Attempt 2", "Attempt 3"]
    last = read_run(storage, run.name)
    assert (last.attempt, last.stage("ingest"), last.stage("train").details["resumed_at_step"]) == (
        3,
        first.stage("ingest"),
        4,
    )
    history = json.loads(nighttrain("history", "--json", "--set", f"storage.uri={storage}").stdout)
    assert [(one["run_id"], one["status"]) for one in history] == [(run.name, "completed")]
