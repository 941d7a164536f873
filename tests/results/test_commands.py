import csv
import io
import json
import shutil
from types import SimpleNamespace

import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from nighttrain.cli import app
from nighttrain.cli import export as export_verb
from nighttrain.errors import InputError
from nighttrain.record import Metric
from nighttrain.results.end_markers import mark_ended
from nighttrain.results.history import History
from nighttrain.storage import Location
from tests.support.records import SLOW_DECODING, a_history, a_record, judged, store

STAGES = {"stages": ["ingest", "validate"]}


@pytest.fixture
def storage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nighttrain.yaml").write_text("storage: {uri: kept}")
    return Location(uri=str(tmp_path / "kept"))


def nighttrain(command):
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.parametrize(
    ("settings", "folder"), [("", "storage"), ("project: {name: birds}", "storage/projects/birds")]
)
def test_the_default_storage_starts_from_nothing(tmp_path, monkeypatch, settings, folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path))
    (tmp_path / "nighttrain.yaml").write_text(settings)
    storage = tmp_path / folder
    assert nighttrain("history").stdout == nighttrain("alerts").stdout == f"No runs in {storage}.\n"
    assert nighttrain("history --json").stdout == nighttrain("alerts --json").stdout == "[]\n"
    assert nighttrain("export").stdout.count("\n") == 1
    (tmp_path / "good.csv").write_text("figures")
    with pytest.raises(InputError, match="left as it was"):
        nighttrain("export good.csv")
    assert (tmp_path / "good.csv").read_text() == "figures"


@pytest.mark.parametrize("command", ["alerts --json", "alerts accept", "history", "export a.csv", "compare", "report"])
@pytest.mark.parametrize("is_mount_point", [False, True])
def test_storage_that_is_absent_is_not_taken_for_an_empty_history(storage, tmp_path, command, is_mount_point):
    if is_mount_point:
        (tmp_path / "kept").mkdir()
    with pytest.raises(InputError, match="kept holds no runs"):
        nighttrain(command)


def listed_alerts():
    return [alert["title"].split(",")[0] for alert in json.loads(nighttrain("alerts --json").stdout)]


@pytest.mark.parametrize("mishap", ["failed", "crashed", "cannot be read"])
def test_alerts_does_not_say_that_all_is_well_when_the_last_run_verified_nothing(storage, mishap):
    judged(a_record(0, **STAGES), storage)
    last = store(
        a_record(1, **STAGES).model_copy(update={"status": mishap.replace("cannot be read", "failed")}), storage
    )
    if mishap == "cannot be read":
        (storage / f"runs/{last.run_id}/attempts/1/record.json").write_bytes(b"{")
    assert listed_alerts() == [f"run {last.run_id[-8:]} {mishap}"]
    judged(a_record(2, **STAGES), storage)
    assert listed_alerts() == []


def test_any_deployment_is_overdue_while_it_has_a_schedule(storage, tmp_path):
    record = a_record(-400, name="ingest/fixed", **STAGES)
    record.environment["scheduled_for"] = record.started_at.isoformat()
    judged(record, storage)
    assert listed_alerts() == []
    (tmp_path / "nighttrain.yaml").write_text("storage: {uri: kept}\ningest/fixed: {schedule.cron: 0 4 * * *}")
    (title,) = listed_alerts()
    assert title.startswith("ingest/fixed left no record of")


def test_a_rehearsal_does_not_make_up_for_a_real_run_that_failed(storage):
    real = store(a_record(0, **STAGES).model_copy(update={"status": "failed", "emulated": False}), storage)
    judged(a_record(1, **STAGES), storage)
    assert listed_alerts() == [f"run {real.run_id[-8:]} failed"]
    nighttrain("alerts accept")
    assert listed_alerts() == []


def test_a_run_of_some_stages_does_not_make_up_for_a_whole_one_that_failed(storage):
    failed = store(a_record(0, **STAGES).model_copy(update={"status": "failed"}), storage)
    mark_ended(judged(a_record(1, stages=["ingest"]), storage), storage, "partial")
    assert listed_alerts() == [f"run {failed.run_id[-8:]} failed"]
    mark_ended(
        judged(a_record(1, **STAGES).model_copy(update={"attempt": 2, "seconds": 999}), storage), storage, "completed"
    )
    assert listed_alerts() == []


def test_a_rehearsal_does_not_make_up_for_a_real_run_that_cannot_be_read(storage):
    _, real = (judged(a_record(n, **STAGES).model_copy(update={"emulated": False}), storage) for n in range(2))
    (storage / f"runs/{real.run_id}/attempts/1/record.json").write_bytes(b"{")
    judged(a_record(2, **STAGES), storage)
    assert listed_alerts() == [f"run {real.run_id[-8:]} cannot be read"]


def test_alerts_reads_the_storage_that_a_deployment_has_to_itself(storage, tmp_path):
    (tmp_path / "nighttrain.yaml").write_text("storage: {uri: kept}\ningest/fixed: {storage.uri: own}")
    judged(a_record(0, **STAGES), storage)
    with pytest.raises(InputError, match="own holds no runs"):
        nighttrain("alerts")
    failed = a_record(0, name="ingest/fixed", **STAGES).model_copy(update={"status": "failed"})
    store(failed, Location(uri=str(tmp_path / "own")))
    assert listed_alerts() == [f"run {failed.run_id[-8:]} failed"]
    nighttrain("alerts accept")
    assert listed_alerts() == []


def test_a_label_cannot_steer_the_terminal_or_start_a_line(storage, monkeypatch):
    label = "a\x1b[2J\nforged"
    for night in range(2):
        record = a_record(night, **STAGES)
        record.stages[0].metrics[0].labels["kind"] = label
        record.stages[0].metrics[0].unit = "\x1b[31m"
        record.environment["host"] = f"{night}{label}"
        judged(record, storage, limits=[{"metric": "ingest.rows_per_s", "max": 1}])
    assert "\x1b[31m" in nighttrain("export").stdout
    monkeypatch.setattr(export_verb, "sys", SimpleNamespace(stdout=SimpleNamespace(isatty=lambda: True)))
    for command in ("alerts", "history --metric rows_per_s", "compare", "export"):
        shown = nighttrain(command).stdout
        assert ("\\u001b[31m" in shown, "\x1b" in shown, "\nforged" in shown) == (True, False, False), command


@pytest.mark.parametrize("remembered", [True, False])
def test_an_unreadable_run_folder_is_named_and_skipped(storage, tmp_path, remembered):
    good, bad = store(a_record(0, **STAGES), storage), store(a_record(1, **STAGES), storage, remembered)
    attempts = tmp_path / f"kept/runs/{bad.run_id}/attempts"
    shutil.rmtree(attempts)
    attempts.symlink_to(attempts)  # which even root cannot read
    result = nighttrain("history --json")
    assert [run["run_id"] for run in json.loads(result.stdout)] == [good.run_id]
    assert f"Skipped run {bad.run_id}" in result.stderr
    assert listed_alerts() == [f"run {bad.run_id[-8:]} cannot be read"]


def read_in_every_way(storage, night):
    tonight = judged(a_record(night, **STAGES), storage)
    for command in ("history", "history --metric ingest", "alerts", "export", "compare", "report"):
        nighttrain(command)
    assert History(storage).read(tonight.run_id) is not None


@pytest.mark.parametrize(
    ("part", "content"),
    [
        ("settings", {"data": None, "schedule": None, "alerts": None}),
        ("settings", {"ingest": [1]}),
        ("settings", {"schedule": {"cron": "soon", "timezone": "Mars"}}),
        ("settings", {"alerts": {"min_change": "0.1"}, "code": {"benchmarks": [1]}}),
        ("environment", {"packages": None}),
        ("environment", {"git_commit": 7}),
        ("environment", {"scheduled_for": "soon"}),
        ("cluster", {"groups": [None]}),
    ],
)
def test_a_record_of_another_shape_stops_nothing(storage, part, content):
    store(a_record(0, **STAGES), storage)
    odd = a_record(1, **STAGES)
    odd.environment["scheduled_for"] = odd.started_at.isoformat()
    getattr(odd, part).update(content)
    store(odd, storage)
    read_in_every_way(storage, 2)


@pytest.mark.parametrize("extremes", [[1.7e308] * 7, [1, 1, 1, 1, 1, 1.7e308, -1.7e308], [5e-324, 1.7e308] * 3 + [1e9]])
def test_extreme_figures_stop_nothing(storage, extremes):
    for night, value in enumerate(extremes):
        record = a_record(night, **STAGES)
        record.stages[0].metrics[0].value, record.stages[0].metrics[0].samples = value, [value, 1.0, value]
        judged(record, storage, limits=[{"metric": "ingest.rows_per_s", "max": 1e6}])
    for command in ("compare", "report"):
        nighttrain(command)
    read_in_every_way(storage, 7)
    assert nighttrain("history").stderr == ""
    assert max(map(len, nighttrain("alerts").stdout.split())) < 40


def test_history_lists_runs_and_names_the_damaged_on_stderr(storage):
    records = [*a_history(storage, 3, **STAGES), store(a_record(3, name="ingest/fixed", **STAGES), storage)]
    (storage / f"runs/{records[0].run_id}/attempts/1/record.json").write_bytes(b"\xff")
    result = nighttrain("history nightly --json")
    assert [run["run_id"] for run in json.loads(result.stdout)] == [records[2].run_id, records[1].run_id]
    assert f"Skipped run {records[0].run_id}" in result.stderr
    _, only, rest = nighttrain("history --last 1").stdout.splitlines()
    assert only.split()[:4] == [records[3].run_id[-8:], "2026-03-04", "04:00", "ingest/fixed"]
    assert rest == "The last 1 of 4 runs; --last shows more."


def test_history_and_export_take_the_name_of_a_users_own_flow(storage):
    store(a_record(0, **STAGES), storage)
    own = store(a_record(1, name="team/weekly", **STAGES), storage)
    assert [run["run_id"] for run in json.loads(nighttrain("history team/weekly --json").stdout)] == [own.run_id]
    assert nighttrain("history team/weekly --metric rows_per_s").stdout.startswith("team/weekly, up to run")
    rows = csv.DictReader(io.StringIO(nighttrain("export --deployment team/weekly").stdout))
    assert {row["run_id"] for row in rows} == {own.run_id}
    with pytest.raises(InputError, match="Did you mean team/weekly"):
        nighttrain("export --deployment team/weakly")


def test_a_regression_is_shown_compared_listed_and_accepted(storage):
    a_history(storage, 8, **STAGES)
    slow = a_record(8, times=SLOW_DECODING, **STAGES)
    slow.stage("ingest").details["decoder"] = "pillow"
    (alert,) = judged(slow, storage).verdict.news

    assert "regressed  3 min 00 s  1 regression in" in nighttrain("history").stdout
    assert [run["regressed"] for run in json.loads(nighttrain("history --json --last 2").stdout)] == [True, False]
    assert "█▁ " in nighttrain("history --metric rows_per_s").stdout.replace("▇", "█")
    (trend,) = json.loads(nighttrain("history --metric rows_per_s --json").stdout)
    assert (len(trend["points"]), trend["changes"][0]["index"]) == (9, 8)
    compared = nighttrain(f"compare previous {slow.run_id[-8:]}").stdout
    assert "Differs: decoder compiled → pillow" in compared
    assert next(line for line in compared.splitlines() if line.startswith("ingest.rows_per_s")).endswith("worse")
    assert alert.text in nighttrain("alerts").stdout
    assert nighttrain("alerts accept").stdout == f"Accepted {alert.id}: {alert.title}\n"
    assert nighttrain("alerts").stdout.startswith("No open alerts.")


def test_export_keeps_every_value_and_users_text_stays_text(storage):
    records = a_history(storage, 2, **STAGES)
    odd = a_record(2, **STAGES)
    odd.environment["git_commit"] = "@SUM(A1)"
    odd.stages[1].metrics = [Metric(name='=cmd|"x",\né', value=-1.5, unit="+1", better="lower", labels={"k": "=1"})]
    records.append(store(odd, storage))
    expected = [(r.run_id, s.name, m.value) for r in records for s in r.stages for m in s.metrics]

    rows = list(csv.DictReader(io.StringIO(nighttrain("export").stdout)))
    assert [(row["run_id"], row["stage"], float(row["value"])) for row in rows] == expected
    assert [rows[-1][name] for name in ("metric", "unit", "git_commit")] == ['\'=cmd|"x",\né', "'+1", "'@SUM(A1)"]
    assert json.loads(rows[-1]["labels"]) == {"k": "=1"}

    assert nighttrain("export all.parquet").stdout == f"Wrote {len(expected)} rows to all.parquet.\n"
    rows = pyarrow.parquet.read_table("all.parquet").to_pylist()
    assert [(row["run_id"], row["stage"], row["value"]) for row in rows] == expected
    assert (rows[-1]["metric"], rows[-1]["started_at"]) == ('=cmd|"x",\né', odd.started_at)


def test_backtest_counts_nights_across_gaps(storage, tmp_path):
    series = [[10] * 10 + [None, float("nan")] + [12] * 5, [], [1, 2]]
    (tmp_path / "in.jsonl").write_text("\n\n".join(json.dumps({"values": one, "better": "lower"}) for one in series))
    found = list(map(json.loads, nighttrain("alerts backtest in.jsonl").stdout.splitlines()))
    assert [(one["alerts"], one["first_bad"]) for one in found] == [([14], [12]), ([], []), ([], [])]
    assert '"alerts": [14]' not in nighttrain("alerts backtest in.jsonl --set alerts.min_change=0.3").stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("history nihgtly", "Did you mean nightly"),
        ("history --metric nothing", "No recent run has a metric"),
        ("compare abc def", "has no run abc"),
        ("export out.xlsx", "neither .csv nor .parquet"),
        ("export --format parquet", "Name a file"),
        ("export gone/out.csv", "cannot write gone/out.csv"),
        ("alerts accept abc", "not the id of one open alert"),
        ("alerts backtest gone.jsonl", "cannot read gone.jsonl"),
        ("alerts backtest nighttrain.yaml", "line 1: Invalid JSON"),
        ("alerts --set alerts.limits=[{metric:\\ x}]", "needs min, max or both"),
    ],
)
def test_bad_input_is_refused_by_name(storage, command, cause):
    a_history(storage, 1, **STAGES)
    with pytest.raises(InputError, match=cause):
        nighttrain(command)


def test_a_run_is_found_by_the_id_that_history_shows(storage):
    records = a_history(storage, 3, **STAGES)
    shown = [line.split()[0] for line in nighttrain("history").stdout.splitlines()[1:]]
    assert [History(storage).find(one).run_id for one in shown] == [one.run_id for one in records[::-1]]
    with pytest.raises(InputError, match="ids of 3 runs"):
        History(storage).find(records[0].run_id[:8])
