"""A custom run, Retry and Cancel, clicked in Chromium. Screenshots go to the test's temporary folder."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from nighttrain.results.attempts import read_run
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
        page = browser.new_page(viewport={"width": 1500, "height": 1300})
        page.set_default_timeout(90_000)
        yield page


@pytest.mark.extended
def test_a_custom_run_fails_is_retried_is_cancelled_and_is_retried_to_its_end(drill, served, page, tmp_path):
    ui, storage = served.url.removesuffix("/api") + "/v2", Location(uri=str(drill.storage))
    overrides = drill.settings | {"ingest.loader": "mock", "ingest.repeats": 1, "deadlines.retries": 0}
    parameters = {"overrides": overrides, "only": ["ingest", "train"], "project": drill.project}
    drill.plant("raise")
    page.goto(ui)
    page.locator("input[type=password]").fill(served.login)
    page.keyboard.press("Enter")
    expect(page.locator("input[type=password]")).to_be_hidden(timeout=90_000)
    page.goto(f"{ui}/deployments/deployment/{served.deployment('nightly/full')['id']}/run")
    page.get_by_role("tab", name="JSON").click()
    page.get_by_role("tabpanel", name="JSON").get_by_role("textbox").click()
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(json.dumps(parameters, default=str))
    page.wait_for_timeout(1000)  # the form takes the editor's text a moment later
    page.get_by_role("button", name="Submit").click()
    [run] = wait_until(lambda: list(drill.storage.glob("runs/*")), "the run to start", 90)

    def visit(name, click=None):
        page.goto(f"{ui}/runs/flow-run/{run.name}")
        expect(page.get_by_role("tab", name="Artifacts")).to_be_visible(timeout=90_000)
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
    visit("running", click="Cancel")
    wait_until(lambda: not cluster_processes(), "Cancel to end the cluster", 60)
    assert served.ended(run.name)["type"] == "CANCELLED"
    wait_until((run / "attempts/2/record.json").exists, "the record")
    cancelled = read_run(storage, run.name)
    statuses = [stage.status for stage in cancelled.stages]
    assert (cancelled.status, statuses) == ("cancelled", ["completed", "cancelled", "skipped"])

    visit("cancelled", click="Retry")
    assert served.ended(run.name)["type"] == "COMPLETED"
    visit("completed")
    last = read_run(storage, run.name)
    assert (last.attempt, last.stage("ingest"), last.stage("train").details["resumed_at_step"]) == (
        3,
        first.stage("ingest"),
        4,
    )
    history = json.loads(nighttrain("history", "--json", "--set", f"storage.uri={storage}").stdout)
    assert [(one["run_id"], one["status"]) for one in history] == [(run.name, "completed")]
