"""Comparisons on real clusters. The jobs print their cost, so that no verdict depends on this machine's speed."""

import json
import os
import re
import signal
import subprocess
from datetime import timedelta
from pathlib import Path
from xml.etree import ElementTree

import httpx
import pytest

from nighttrain.cluster.lease import our_leases
from nighttrain.common.yaml_file import parse_yaml
from nighttrain.record import RunRecord
from nighttrain.results.ab.model import AbResult
from nighttrain.results.history import History
from nighttrain.storage import Location
from tests.support.commands import BIN, cluster_processes, nighttrain, wait_until
from tests.support.docs import ROOT, blocks
from tests.support.records import store
from tests.support.repository import a_repository, commit_files, contents
from tests.support.wheels import write_wheel

pytestmark = pytest.mark.slow

SETTINGS = """
stages: [work]
jobs: {work: {run: python work.py, metrics: {cost: lower}}}
ab: {metrics: [work.cost]}
"""


def costing(cost):
    return f"import json\nprint(json.dumps({{'cost': {cost}}}))\n"


@pytest.fixture
def storage(tmp_path):
    return Location(uri=str(tmp_path / "storage"))


@pytest.fixture
def project(tmp_path, storage, inbox):
    folder = a_repository(tmp_path / "repository") / "ml"
    own = f"storage: {{uri: {storage.uri}}}\nnotify: {{webhook: '{inbox.url}', ping: '{inbox.url}'}}\n"
    commit_files(folder.parent, {"ml/nighttrain.yaml": SETTINGS + own, "ml/work.py": costing(3)})
    return folder


def shell(script, folder, **variables):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)


def stored(storage):
    [file] = Path(storage.path).glob("ab/*/result.json")
    return AbResult.model_validate_json(file.read_bytes())


def test_the_manuals_workflow_stops_a_slower_pull_request_and_touches_nothing(
    served, project, storage, inbox, tmp_path
):
    [workflow] = blocks(ROOT / "docs/ab.md", "yaml")
    [step] = [one for one in parse_yaml(workflow, "ab.md")["jobs"]["speed"]["steps"] if "run" in one]
    base = commit_files(project, {})
    commit_files(project, {"work.py": costing(5)})
    before, summary = contents(project.parent), tmp_path / "summary.md"
    done = shell(step["run"], project, BASE=base, RUNNER_TEMP=str(tmp_path), GITHUB_STEP_SUMMARY=str(summary))
    assert (done.returncode, "B is slower than A: work.cost +67%" in done.stdout) == (3, True), done.stderr

    result = stored(storage)
    assert (result.pairs, " ".join(result.order)) == (4, "a0 b0 b1 a1 a2 b2 b3 a3 a4 b4")
    assert [(one.a, one.b) for one in result.deciding] == [([3] * 4, [5] * 4)]
    assert "git commit" in [one.what for one in result.differences]
    assert result.a.machine["installed"] == result.b.machine["installed"] != {}
    assert "| work.cost | 3 | 5 | +67% |" in summary.read_text()
    assert len(ElementTree.parse(tmp_path / "speed.xml").findall(".//failure")) == 2
    report = httpx.get(re.search(r"Report: (\S+)", done.stdout)[1], auth=tuple(served.login.split(":")))
    assert "B is slower than A" in report.text

    assert contents(project.parent) == before
    assert (History(storage).runs(), inbox.received) == ([], [])
    trials = History(Location(uri=result.folder))
    assert trials.find("b4").stage("work").metric("work.cost").value == 5
    assert not list(Path(result.folder).rglob("checkpoints"))
    assert (cluster_processes(), our_leases(storage)) == ([], [])


def test_a_branchs_run_is_judged_but_not_kept_and_its_alerts_commands_find_the_commit(served, project, storage, inbox):
    def run(*options):
        done = nighttrain("run", "nightly", "--json", "--no-history", *options, cwd=project)
        return done, RunRecord.model_validate_json(done.stdout)

    _, good = run()
    for night in range(1, 9):
        earlier = {"run_id": f"night-{night}", "started_at": good.started_at - timedelta(days=night)}
        store(good.model_copy(update=earlier), storage)
    culprit = commit_files(project, {"work.py": costing(5)}, "Slow it down")
    commit_files(project, {"README.md": "words"})
    done, bad = run("--summary", project.parent.parent / "run.md", "--set", "alerts.ignore=[work.seconds]")
    [alert] = [one for one in bad.verdict.alerts if one.fails_the_run]
    assert (done.returncode, len(History(storage).runs()), inbox.received) == (3, 8, [])
    assert History(storage / "unlisted").find(bad.run_id).command.endswith("--no-history")
    assert "git bisect run" in (project.parent.parent / "run.md").read_text()

    commands = re.findall(r"^ +(git bisect .*)", done.stderr, re.MULTILINE)
    assert commands == alert.commits.bisect
    bisected = shell("\n".join(commands), project.parent)
    assert re.search(rf"{culprit}\w* is the first bad commit", bisected.stdout), bisected.stdout + bisected.stderr
    assert (bisected.returncode, stored(storage).verdict) == (0, "slower")


def test_a_package_reaches_only_bs_workers_and_the_deployment_says_that_b_failed(served, project, storage, tmp_path):
    script = "import importlib.util, sys\nif importlib.util.find_spec('their_lib'):\n    sys.exit('it is in the way')\n"
    (project / "work.py").write_text(script + costing(3))
    requirement = write_wheel(tmp_path / "wheels")
    overrides = {"jobs.work.launcher": "torchrun", "jobs.work.workers": 1}
    parameters = {"project": str(project), "config": None, "b_with": [requirement], "overrides": overrides}
    state = served.ended(served.start("ab/compare", parameters=parameters))
    assert (state["type"], state["message"]) == ("FAILED", "B failed where A passed")
    result = stored(storage)
    assert (result.same_cluster, result.order) == (True, ["a0", "b0"])
    assert "it is in the way" in result.failure.log_end[-1]
    versions = [{one.get("their-lib") for one in side.machine["installed"].values()} for side in (result.a, result.b)]
    assert versions == [{None}, {"1.0"}]


@pytest.mark.extended
def test_two_clusters_take_turns_and_the_same_cost_passes(served, project, storage):
    done = nighttrain("ab", "nightly", "--json", "--b-set", "cluster.rehearsal_data_nodes=1", cwd=project)
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["pairs"], result["same_cluster"]) == (0, "same", 4, False)
    assert "the hardware differed" in done.stderr
    assert (cluster_processes(), our_leases(storage)) == ([], [])


@pytest.mark.extended
@pytest.mark.parametrize(
    ("script", "options", "reason"),
    [("raise SystemExit(1)", [], "A failed"), ("import time; time.sleep(600)", ["--set=ab.budget_s=10"], "budget")],
)
def test_it_cannot_tell_if_a_fails_or_the_time_runs_out(served, project, storage, script, options, reason):
    (project / "work.py").write_text(script)
    done = nighttrain("ab", "nightly", *options, cwd=project)
    assert (done.returncode, reason in stored(storage).reason, stored(storage).order) == (125, True, ["a0"])
    assert (cluster_processes(), our_leases(storage)) == ([], [])


@pytest.mark.extended
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_comparison_leaves_no_cluster_and_tells_nobody(served, project, storage, inbox, number):
    began = project.parent.parent / "began"
    (project / "work.py").write_text(f"import time; open({str(began)!r}, 'w'); time.sleep(600)")
    with subprocess.Popen([BIN / "nighttrain", "ab", "nightly"], cwd=project) as process:
        wait_until(began.exists, "the first trial")
        process.send_signal(number)
    wait_until(lambda: not cluster_processes(), "the cluster to end")
    if number == signal.SIGINT:
        assert (process.returncode, stored(storage).was_cancelled) == (130, True)
    else:
        assert nighttrain("run", "p2p/signal", "--no-history", cwd=project).returncode == 0
    assert (our_leases(storage), History(storage).runs(), inbox.received) == ([], [], [])
