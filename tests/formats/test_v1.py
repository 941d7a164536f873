"""What 0.1.0 stored. Never regenerate it: every release must open it.

`v1/` is from a real run, with its paths and host renamed. `v1-history/` is a week of made-up figures that 0.1.0 judged.
"""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nighttrain.cli import app
from nighttrain.cluster.lease import our_leases
from nighttrain.cluster.teardown import reap
from nighttrain.configs.loader import Request, load_settings
from nighttrain.errors import InputError
from nighttrain.results.attempts import Attempt, read_run
from nighttrain.results.report import render_report
from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import StoredCheckpoint
from tests.support.records import SLOW_DECODING, a_record, judged


@pytest.fixture
def v1(tmp_path, monkeypatch):
    folder = Path(shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1"))
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path))
    (tmp_path / "installation").write_text(stored(one(folder, "leases/*.json"))["installation"])
    return folder


def one(folder, pattern):
    [file] = folder.rglob(pattern)
    return file


def stored(file):
    return json.loads(file.read_text())


def at(path):
    return Location(uri=str(path))


def holds(opened, written):
    """Keys may have been added since, and none may be lost."""
    if isinstance(written, dict):
        return all(holds(opened[key], value) for key, value in written.items())
    return (
        all(holds(*pair) for pair in zip(opened, written, strict=True))
        if isinstance(written, list)
        else opened == written
    )


def test_a_record_opens_whole(v1):
    written = stored(one(v1, "record.json"))
    record = read_run(at(v1), written["run_id"])
    assert holds(record.model_dump(mode="json"), written)
    assert record.run_id[-8:] in render_report(record, at(v1))
    retry = Attempt(at(v1 / "runs" / record.run_id), 2)
    assert retry.passed_earlier("train", stored(one(v1, "train.json"))["inputs"]) == record.stage("train")


def test_a_history_keeps_its_baseline_its_alert_and_its_report(tmp_path, monkeypatch):
    folder = Path(shutil.copytree(Path(__file__).with_name("v1-history"), tmp_path / "storage"))
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def output(*words):
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    written = {record["run_id"]: record for record in map(stored, folder.rglob("record.json"))}
    assert [holds(read_run(at(folder), run).model_dump(mode="json"), written[run]) for run in written] == [True] * 7
    assert all(run[-8:] in output("history") for run in written)
    assert json.loads(output("alerts", "--json")) == []

    shutil.rmtree(folder / "accepted")
    assert "ingest.rows_per_s fell 50%, from 968 to 483 rows/s" in output("alerts")
    output("report", "-o", "report.html")
    assert "from 968 to 483 rows/s" in (tmp_path / "report.html").read_text()
    [alert] = judged(a_record(7, stages=["ingest"], times=SLOW_DECODING), at(folder)).verdict.alerts
    assert (alert.id, alert.state, alert.new) == ("2611c845", "open", False)


def test_a_checkpoint_opens_whole(v1):
    file = one(v1, "manifest.json")
    checkpoint = StoredCheckpoint.at(at(file.parent))
    assert holds(checkpoint.manifest.model_dump(mode="json"), stored(file))
    assert holds(checkpoint.validation.model_dump(mode="json"), stored(one(v1, "validation.json")))
    assert checkpoint.load()["position"]["step"] == checkpoint.step


def test_a_lease_and_a_settings_file_open_whole(v1):
    assert holds(our_leases(at(v1))[0].model_dump(mode="json"), stored(one(v1, "leases/*.json")))
    settings = load_settings(Request("ingest/fixed", v1))
    assert (settings.train.model, settings.ingest.step) == ("my_model:build", "emulated")
    assert load_settings(Request("nightly", v1)).schedule.cron == "30 2 * * *"


def test_a_newer_version_is_refused_and_left_alone(v1):
    record, manifest, lease = (one(v1, pattern) for pattern in ("record.json", "manifest.json", "leases/*.json"))
    for file, key in [(record, "schema_version"), (manifest, "version"), (lease, "version")]:
        file.write_text(json.dumps(stored(file) | {key: 2}))
    (v1 / "nighttrain.yaml").write_text("version: 2")
    for read in (
        lambda: read_run(at(v1), record.parents[2].name),
        lambda: StoredCheckpoint.at(at(manifest.parent)),
        lambda: load_settings(Request("nightly", v1)),
    ):
        with pytest.raises(InputError, match=r"version (is )?2.*Upgrade"):
            read()
    assert (reap(at(v1)), lease.exists()) == (([], []), True)
