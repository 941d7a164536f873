from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from nighttrain.configs.loader import Request
from nighttrain.record import RunRecord
from nighttrain.results.alerts.open_alerts import accept
from nighttrain.results.end_markers import end_markers, follows_a_failure, mark_ended
from nighttrain.results.history import History
from nighttrain.results.retention import prune_old_runs
from nighttrain.results.settings import RetentionSettings
from nighttrain.storage import Location
from nighttrain.tasks import closing
from tests.support.records import a_record, judged

RECORDS = ["attempts/1/record.json", "attempts/1/stages/train.json", "attempts/1/start.json"]
BULK = [
    "attempts/1/data/train.parquet",
    "attempts/1/jobs/train-1-1/spec.json",
    "attempts/1/logs/train-1-1.log",
    "attempts/1/report.html",
    "checkpoints/jobs/mine-1-1/any/name.bin",
    "checkpoints/train-1-1/checkpoint_manager_snapshot.json",
    "checkpoints/train-1-1/step-0000008/manifest.json",
    "checkpoints/train-1-1/step-0000008/state.pt",
    "checkpoints/train-1-1/step-0000008/tokenizer.bin",
]


def store(storage, outcomes, name="nightly/full"):
    for day, (run_id, outcome) in enumerate(outcomes.items()):
        for file in RECORDS + BULK:
            (storage / f"runs/{run_id}/{file}").write_bytes(b'{"files": {"tokenizer.bin": {}}}')
        began = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(days=day)
        record = RunRecord(run_id=run_id, name=name, status=outcome, emulated=True, started_at=began)
        record.schema_version += run_id == "newer"
        (storage / f"runs/{run_id}/{RECORDS[0]}").write_bytes(record.model_dump_json().encode())
        mark_ended(record, storage, outcome)


def files(storage, run_id):
    run = storage / f"runs/{run_id}"
    return sorted(file.uri.removeprefix(f"{run}/") for file in run.files())


def test_old_runs_lose_only_our_bulk(place):
    passed = dict.fromkeys(["newer", "old", "annotated", "pinned", "busy", "last-passed"], "completed")
    store(place, passed | {"new": "failed", "newest": "crashed"})
    store(place, {"other": "completed"}, name="ingest/fixed")
    theirs = ["attempts/1/logs/my.log", "checkpoints/train-1-1/step-0000008/notes.txt", "notes.txt"]
    for file in theirs:
        (place / f"runs/annotated/{file}").write_bytes(b"mine")
    (place / "runs/pinned/keep").write_bytes(b"")

    assert prune_old_runs(place, "nightly/full", RetentionSettings(keep_runs=None), set()) == []
    assert prune_old_runs(place, "nightly/full", RetentionSettings(keep_runs=2), {"busy"}) == ["annotated", "old"]
    assert (files(place, "old"), files(place, "annotated")) == (RECORDS, sorted(RECORDS + theirs))
    for spared in ("newer", "pinned", "busy", "last-passed", "new", "newest", "other"):
        assert set(files(place, spared)) >= {*RECORDS, *BULK}
    assert prune_old_runs(place, "nightly/full", RetentionSettings(keep_runs=2), set()) == ["busy"]


def ended(storage, night, rate=1.0, name="nightly/full", **fields):
    record = a_record(night, name=name, stages=["ingest"], times={"ingest.rows_per_s*": rate}).model_copy(update=fields)
    mark_ended(judged(record, storage), storage, record.status)
    return record.run_id


def pruned(storage, **options):
    return prune_old_runs(storage, "nightly/full", RetentionSettings(keep_runs=2), set(), **options)


def test_rehearsals_and_refused_runs_prune_only_their_own_kind(tmp_path):
    storage = Location(uri=str(tmp_path))
    real = [ended(storage, night, emulated=False) for night in range(3)]
    rehearsed = [ended(storage, night) for night in range(3, 6)]
    refused = [ended(storage, night, emulated=False, cluster={}, status="failed") for night in range(6, 9)]
    assert pruned(storage) == [refused[0], rehearsed[0], real[0]]


@pytest.mark.parametrize(("outcome", "data"), [("partial", "/data/birds"), ("completed", "generated")])
def test_trials_of_one_stage_or_on_generated_data_prune_only_their_own_kind(tmp_path, outcome, data):
    storage = Location(uri=str(tmp_path))
    for night in range(2):
        ended(storage, night)
    trials = [a_record(night, stages=["ingest"]).model_copy(update={"data": {"path": data}}) for night in range(2, 5)]
    for record in trials:
        mark_ended(judged(record, storage), storage, outcome)
    assert pruned(storage) == [trials[0].run_id]


def test_the_last_good_run_stays_while_its_regression_is_open(tmp_path):
    storage = Location(uri=str(tmp_path))
    good = [ended(storage, night) for night in range(8)]
    bad = [ended(storage, night, rate=0.5) for night in range(8, 11)]
    for night in (11, 12):
        ended(storage, night, stages=[])  # these pass
    assert set(pruned(storage)) == {*good[:-1], *bad}
    accept([History(storage)], [])
    assert pruned(storage) == good[-1:]


def test_a_run_stays_while_settings_name_its_checkpoint(tmp_path):
    storage = Location(uri=str(tmp_path))

    def checkpoint(run_id):
        return f"{storage}/runs/{run_id}/checkpoints/train-1-1/step-0000008"

    unnamed, ancestor, scored, linked = (ended(storage, night) for night in range(4))
    parent = ended(storage, 4, settings={"train": {"weights": f"{checkpoint(ancestor)}/state.pt"}})
    ended(storage, 5, name="validate/checkpoint", settings={"validation": {"checkpoint": checkpoint(scored)}})
    ended(storage, 6)
    ended(storage, 7, settings={"train": {"weights": f"{checkpoint(parent)}/state.pt"}})
    (tmp_path / "best.pt").symlink_to(f"{checkpoint(linked)}/state.pt")
    assert pruned(storage, named=[None, str(tmp_path / "best.pt")]) == [unnamed]
    assert pruned(storage) == [linked]


def test_the_task_spares_what_the_file_names_for_a_deployment_that_has_never_run(tmp_path):
    storage = Location(uri=str(tmp_path / "kept"))
    _, scored, weights, *newest = (ended(storage, night) for night in range(5))
    (tmp_path / "nighttrain.yaml").write_text(f"""
        storage: {{uri: kept}}
        retention: {{keep_runs: 2}}
        validate/checkpoint: {{validation.checkpoint: kept/runs/{scored}/checkpoints/train-1-1/step-0000008}}
        train/compare: {{train.weights: kept/runs/{weights}/checkpoints/train-1-1/step-0000008/state.pt}}
    """)
    request, said = Request("nightly", tmp_path), []
    run = SimpleNamespace(request=request, settings=request.settings, storage=storage, say=said.append)
    run.results = storage
    run.record, run.tries, run.seconds_left = a_record(), {"prune": 0}, lambda _: 60
    run.progress_log = SimpleNamespace(during=nullcontext)
    closing.prune.fn(run)
    assert {end.run_id for end in end_markers(storage, "nightly/full")} == {scored, weights, *newest}, said


def test_a_run_whose_retry_failed_is_not_the_last_that_passed(tmp_path):
    storage = Location(uri=str(tmp_path))
    passed, retried = ended(storage, 0), ended(storage, 1)
    ended(storage, 1, attempt=2, status="failed")
    for night in (2, 3):
        ended(storage, night, status="failed")
    assert pruned(storage) == [retried]
    assert passed in {end.run_id for end in end_markers(storage, "nightly/full")}


def test_a_flow_whose_name_is_alike_is_not_pruned(tmp_path):
    storage = Location(uri=str(tmp_path))
    ended(storage, 0, name="nightly-full")
    ours = [ended(storage, night) for night in range(1, 4)]
    assert pruned(storage) == ours[:1]


def test_only_a_run_like_the_one_that_failed_recovers_from_it(tmp_path):
    storage, real = Location(uri=str(tmp_path)), a_record(9).model_copy(update={"emulated": False})
    ended(storage, 0, emulated=False, status="failed")
    assert not follows_a_failure(a_record(9), storage)
    ended(storage, 1)
    ended(storage, 2, emulated=False, status="cancelled")
    assert follows_a_failure(real, storage)
    ended(storage, 3, emulated=False)
    assert not follows_a_failure(real, storage)
    ended(storage, 4, emulated=False, cluster={}, status="failed")
    assert follows_a_failure(a_record(9), storage)


def test_a_link_is_not_followed(tmp_path):
    storage, precious = Location(uri=str(tmp_path / "storage")), tmp_path / "mine/step-0000001/state.pt"
    store(storage, {"old": "failed", "new": "completed"})
    Location(uri=str(precious)).write_bytes(b"mine")
    (tmp_path / "storage/runs/old/checkpoints/mine").symlink_to(tmp_path / "mine")
    assert prune_old_runs(storage, "nightly/full", RetentionSettings(keep_runs=1), set()) == ["old"]
    assert precious.read_bytes() == b"mine"
