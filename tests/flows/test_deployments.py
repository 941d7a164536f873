"""Schedules, work pools, and the runs that never get a cluster."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import pytest
from prefect.runtime import flow_run
from prefect.utilities.names import generate_slug

from nighttrain.configs.preset import presets
from nighttrain.flows.names import is_random, run_name
from nighttrain.results.attempts import read_run
from nighttrain.storage import Location
from tests.support.commands import BIN, cluster_processes, nighttrain, wait_until
from tests.support.serving import serving


@pytest.mark.parametrize("cron", ["30 1 * * *", "30 2 * * *", "0 4 * * *"])
@pytest.mark.parametrize(
    ("zone", "change"), [("Europe/Paris", "03-28"), ("Europe/Paris", "10-31"), ("America/New_York", "11-07")]
)
def test_prefect_schedules_one_run_a_night_across_a_clock_change(cron, zone, change):
    from prefect.server.schemas.schedules import CronSchedule

    schedule, day = CronSchedule(cron=cron, timezone=zone), datetime.fromisoformat(f"2027-{change}T00:00Z")
    # The scheduler asks again and again, also in the hour that is skipped or repeated.
    starts = [day + timedelta(minutes=minutes) for minutes in range(-48 * 60, 9 * 60, 20)]
    times = {time.astimezone(UTC) for start in starts for time in asyncio.run(schedule.get_dates(n=2, start=start))}
    nights = Counter(time.astimezone(ZoneInfo(zone)).date() for time in times)
    assert set(nights.values()) == {1}
    assert (max(nights) - min(nights)).days == len(nights) - 1


def test_a_scheduled_run_that_its_check_refuses_is_recorded_and_told(served, tmp_path, inbox):
    served.post("/block_documents/", **_webhook_block(served, f"{inbox.url}/block"))
    overrides = {"storage.uri": str(tmp_path), "data.path": "gone", "notify.blocks": ["custom-webhook/team"]}
    run_id = served.start("ingest/fixed", parameters={"overrides": overrides | {"notify.webhook": inbox.url}})
    assert served.ended(run_id)["type"] == "FAILED"
    name = served.call("GET", f"/flow_runs/{run_id}")["name"]
    assert name.startswith("ingest fixed 20")
    record = read_run(Location(uri=str(tmp_path)), run_id)
    assert (record.status, record.failure.kind, "gone" in record.failure.message) == ("failed", "input", True)
    assert [(path, record.failure.message[:20] in told["text"]) for path, told in inbox.received] == [
        ("/", True),
        ("/block", True),
    ]
    links = {"Report": f"{served.ui}/reports/{run_id}/1", "Prefect run": f"{served.ui}/v2/runs/flow-run/{run_id}"}
    assert inbox.received[0][1]["links"] == links

    served.call("PATCH", f"/flow_runs/{run_id}", {"name": "lr-sweep"})  # a name of the minute could not show a change
    served.post(f"/flow_runs/{run_id}/set_state", state={"type": "SCHEDULED", "name": "AwaitingRetry"}, force=True)
    assert served.ended(run_id)["type"] == "FAILED"
    assert served.call("GET", f"/flow_runs/{run_id}")["name"] == "lr-sweep"
    assert "Traceback" not in served.log(run_id)  # the first attempt's process has ended, so all its lines are there
    artifacts = {(one["key"], one["description"][:10]): one["data"] for one in served.of_run("artifacts", run_id)}
    keys = [f"ingest-fixed-{kind}" for kind in ("report", "stages", "summary")]
    assert sorted(artifacts) == [(key, f"Attempt {number}:") for key in keys for number in (1, 2)]
    url = f"{served.ui}/reports/{run_id}/2"
    assert artifacts["ingest-fixed-report", "Attempt 2:"] == f"[Open the report]({url})"
    assert "gone" in httpx.get(url, auth=tuple(served.login.split(":")), timeout=60).text


def test_only_the_names_that_prefect_makes_up_are_replaced():
    assert all(is_random(generate_slug(2)) for _ in range(500))
    assert not any(map(is_random, ["lr-sweep", "big-batch", "Rustic-Otter", "baseline", "ingest fixed 2027-01-04"]))


def test_a_runs_name_shows_its_overrides_but_no_secret(monkeypatch):
    overrides = {
        "notify.webhook": "https://hooks/a",
        "jobs.j.env.DB_PASS": "b",
        "notify": {"webhook": "c"},
        "data.path": "envs",
    }
    given = {"name": None, "flow_name": "ingest", "parameters": {"overrides": overrides}}
    for key, value in given.items():
        monkeypatch.setattr(flow_run, f"get_{key}", lambda value=value: value)
    assert re.fullmatch(r"ingest [\d-]+ [\d:]+ data.path=envs", run_name())


def _webhook_block(served, url):
    kind = served.call("GET", "/block_types/slug/custom-webhook")["id"]
    [schema, *_] = served.post("/block_schemas/filter", block_schemas={"block_type_id": {"any_": [kind]}})
    data = {"name": "team", "url": url, "json_data": {"text": "{{body}}"}}
    return {"name": "team", "data": data, "block_type_id": kind, "block_schema_id": schema["id"]}


def test_our_server_wants_a_password_and_lets_no_other_page_read_it(served, tmp_path):
    query = f"{served.url}/deployments/filter"
    assert httpx.post(query).status_code == 401
    assert httpx.post(query, auth=("nighttrain", "guess")).status_code == 401
    asking = {"Access-Control-Request-Method": "POST"}
    for origin, status in [("https://example.org", 400), (served.url.removesuffix("/api"), 200)]:
        assert httpx.options(query, headers=asking | {"Origin": origin}).status_code == status
    assert "log in with" in served.output
    assert served.login.partition(":")[2] not in served.output
    assert Path(os.environ["NIGHTTRAIN_HOME"], "prefect/login").stat().st_mode & 0o077 == 0
    elsewhere = nighttrain("env", env={"NIGHTTRAIN_HOME": str(tmp_path)})
    assert (elsewhere.returncode, elsewhere.stdout, "nighttrain serve" in elsewhere.stderr) == (2, "", True)


def test_a_second_project_shares_a_server_under_its_own_name_and_takes_nothing_over_unasked(served, tmp_path):
    def deploy(folder, settings, *options):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "nighttrain.yaml").write_text(settings)
        return nighttrain("deploy", "--pool", "shared", *options, cwd=tmp_path / folder)

    def facts(name):
        found = served.deployment(name)
        return found["parameters"]["project"], found["tags"], [one["schedule"]["cron"] for one in found["schedules"]]

    served.post("/work_pools/", name="shared", type="process")
    first = facts("nightly/full")
    refused = deploy("speech", "schedule: {cron: null}")
    assert refused.returncode == 2
    assert all(part in refused.stderr for part in (str(served.project), "project.name", "--take-over"))

    named = "project: {name: speech}\nschedule: {cron: 0 1 29 2 *}\np2p/signal: {schedule: {cron: 0 2 29 2 *}}"
    assert "p2p/speech-signal runs at 0 2 29 2 *" in deploy("speech", named).stdout
    own = str(tmp_path / "speech"), ["nighttrain", "project:speech"]
    assert facts("nightly/speech-full") == (*own, ["0 1 29 2 *"])
    assert facts("p2p/speech-signal") == (*own, ["0 2 29 2 *"])
    assert facts("ingest/speech-fixed") == (*own, [])
    assert facts("nightly/full") == first

    theirs = set_in_the_ui(served, "nightly/speech-full", "shared")
    assert deploy("moved", named, "--take-over").returncode == 0
    theirs["parameters"] |= {"project": str(tmp_path / "moved"), "config": str(tmp_path / "moved/nighttrain.yaml")}
    assert theirs.items() <= served.deployment("nightly/speech-full").items()


@pytest.mark.slow
def test_chosen_deployments_go_on_their_queue_and_a_worker_clones_the_project(served, tmp_path):
    repository, project = tmp_path / "repository", tmp_path / "repository/nightly"
    project.mkdir(parents=True)
    settings = {
        "project.name": "cloned",
        "schedule.cron": None,
        "storage.uri": str(tmp_path / "home/storage"),
        "prefect": {"repository": repository.as_uri(), "work_queue": "night", "job_variables": {"env": {"A": "1"}}},
    }

    def deploy(*chosen):
        (project / "nighttrain.yaml").write_text(json.dumps(settings | {"prefect.deployments": chosen}))
        return nighttrain("deploy", "--pool", "cloning", cwd=project)

    served.post("/work_pools/", name="cloning", type="process")
    subprocess.run(["git", "init", "-q"], cwd=repository, check=True)
    assert "git does not track" in deploy("nightly").stderr
    subprocess.run(
        "git add . && git -c user.name=t -c user.email=t@t commit -qm t", shell=True, cwd=repository, check=True
    )
    assert deploy("nightly", "p2p/signal").returncode == 0
    assert "nightly/cloned-full is deleted" in deploy("p2p/signal").stdout
    [found] = served.post("/deployments/filter", deployments={"tags": {"all_": ["project:cloned"]}})
    assert (found["name"], found["work_queue_name"], found["job_variables"]) == (
        "cloned-signal",
        "night",
        {"env": {"A": "1"}},
    )
    assert (found["parameters"]["project"], found["parameters"]["config"]) == ("nightly", "nighttrain.yaml")
    shutil.rmtree(project)  # only the clone has the settings now
    _run_on_a_worker(served, "cloning", tmp_path, {}, "p2p/cloned-signal")


def set_in_the_ui(served, name, pool):
    """Changes all that the UI can, and returns the deployment's fields that have to stay."""
    before = served.deployment(name)
    edits = {
        "paused": True,
        "description": "Ask the speech team first.",
        "tags": sorted([*before["tags"], "theirs"]),
        "parameters": before["parameters"] | {"overrides": {"train.epochs": 5}, "config": "other.yaml"},
        "job_variables": {"env": {"NCCL_DEBUG": "WARN"}},
        "pull_steps": [{"prefect.deployments.steps.set_working_directory": {"directory": "/"}}],
        "work_pool_name": pool,
        "work_queue_name": "urgent",
        "enforce_parameter_schema": False,
        "concurrency_options": {"collision_strategy": "CANCEL_NEW"},
    }
    served.call("PATCH", f"/deployments/{before['id']}", edits | {"concurrency_limit": 1})
    after = served.deployment(name)
    assert (after["paused"], after["work_queue_name"], after["global_concurrency_limit"]["limit"]) == (
        True,
        "urgent",
        1,
    )
    return {key: after[key] for key in [*edits, "global_concurrency_limit"]}


@pytest.mark.slow
@pytest.mark.extended
def test_restarts_keep_schedules_and_pauses_and_missed_nights_are_skipped(tmp_path):
    env, file = {"NIGHTTRAIN_HOME": str(tmp_path / "home")}, tmp_path / "nighttrain.yaml"

    def schedules(served):
        return [(one["schedule"]["cron"], one["active"]) for one in served.deployment("nightly/full")["schedules"]]

    file.write_text("schedule: {cron: 0 1 29 2 *}")
    with serving(tmp_path, env) as served:
        nightly = served.deployment("nightly/full")
        served.post(f"/deployments/{nightly['id']}/schedule", start_time="2024-02-01T00:00Z", min_runs=1, max_runs=1)
        skipped = {"flow_runs": {"state": {"name": {"any_": ["Skipped"]}}}}
        [run, *_] = wait_until(lambda: served.post("/flow_runs/filter", **skipped), "a late night", pause_s=2)
        assert re.fullmatch(r"Skipped the night of 2024-02-.* No cluster was started\.", run["state"]["message"])
        assert not list(tmp_path.glob("home/storage/runs/*"))
        served.post("/work_pools/", name="pool", type="process")
        theirs = set_in_the_ui(served, "train/async", "pool")

    file.write_text("schedule: {cron: 0 3 29 2 *}")
    with serving(tmp_path, env) as served:
        assert schedules(served) == [("0 3 29 2 *", True)]
        assert theirs.items() <= served.deployment("train/async").items()
        nightly = served.deployment("nightly/full")
        served.call(
            "PATCH", f"/deployments/{nightly['id']}/schedules/{nightly['schedules'][0]['id']}", {"active": False}
        )
        file.write_text("schedule: {cron: 0 5 29 2 *}")
        done = nighttrain("deploy", "--pool", "pool", cwd=tmp_path, env=env)
        assert "is paused" in done.stdout, done.stderr
        assert schedules(served) == [("0 5 29 2 *", False)]
        assert theirs.items() <= served.deployment("train/async").items()
        refused = nighttrain("deploy", "--pool", "puddle", cwd=tmp_path, env=env)
        assert (refused.returncode, "prefect work-pool create puddle" in refused.stderr) == (2, True)

        served.process.send_signal(signal.SIGSTOP)  # only its server stays, so the run can go to no one but the worker
        try:
            _run_on_a_worker(served, "pool", tmp_path, env)
        finally:
            served.process.send_signal(signal.SIGCONT)


@pytest.mark.slow
@pytest.mark.extended
def test_prefects_own_deploy_takes_the_file_that_init_writes(tmp_path):
    env, project = {"NIGHTTRAIN_HOME": str(tmp_path / "home")}, tmp_path / "project"
    project.mkdir()
    (tmp_path / "nighttrain.yaml").write_text("project: {name: other}\nschedule: {cron: null}")
    assert nighttrain("init", cwd=project).returncode == 0
    with serving(tmp_path, env) as served:
        served.post("/work_pools/", name="nighttrain", type="process")
        done = served.prefect("--no-prompt", "deploy", "--all", cwd=project)
        assert done.returncode == 0, done.stdout + done.stderr
        assert {served.deployment(name)["work_pool_name"] for name in presets()} == {"nighttrain"}, done.stdout
        assert [one["schedule"]["cron"] for one in served.deployment("nightly/full")["schedules"]] == ["0 4 * * *"]
        _run_on_a_worker(served, "nighttrain", tmp_path, env)


def _run_on_a_worker(served, pool, folder, env, name="p2p/signal"):
    overrides = {"cluster.file": "gpu-only", "p2p.signal_count": 20}
    run_id = served.start(name, parameters={"overrides": overrides})
    command = [BIN / "prefect", "worker", "start", "--pool", pool, "--run-once", "--install-policy", "never"]
    environment = os.environ | env | served.env
    done = subprocess.run(command, cwd="/", env=environment, capture_output=True, text=True, timeout=600)
    assert served.ended(run_id)["type"] == "COMPLETED", done.stdout + done.stderr
    assert read_run(Location(uri=str(folder / "home/storage")), run_id).status == "completed"
    assert cluster_processes() == []
