import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from nighttrain.configs.model import RunSettings
from nighttrain.errors import InputError
from nighttrain.results import digest as caching
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.digest import digests
from nighttrain.results.history import History
from nighttrain.results.series import WORKLOAD, conditions_id
from nighttrain.storage import Location
from tests.support.records import a_history, a_record, store

INGEST = {"stages": ["ingest"]}


def listed(storage):
    history = History(storage)
    return [(run.run_id, run.status) for run in digests(history, history.runs())], history.damaged


def record_file(storage, record):
    return Attempt(run_folder(storage, record.run_id), record.attempt).record_file


def changed(path, value):
    record = a_record(**INGEST).model_dump()
    *parents, last = path
    inner = record
    for name in parents:
        inner = inner[name]
    inner[last] = value
    return type(a_record(**INGEST)).model_validate(record)


@pytest.mark.parametrize(
    ("path", "value", "continues"),
    [
        (["environment", "host"], "runner-2", True),
        (["environment", "packages", "torch"], "3.0", True),
        (["cluster", "groups", 1, "instance_type"], "r7i.4xlarge", True),
        (["data", "fingerprint"], "grown", True),
        (["settings", "storage", "uri"], "/mnt/same", True),
        (["settings", "schedule", "cron"], None, True),
        (["settings", "ingest", "repeats"], 9, True),
        (["settings", "train", "epochs"], 9, True),
        (["environment", "cpus"], 4, False),
        (["settings", "data"], {"seed": 0, "layout": "auto", "max_pixels": 9}, True),
        (["settings", "data"], {"seed": 1}, False),
        (["settings", "data"], {"layout": "table"}, False),
        (["settings", "data"], {"train": None, "label_columns": []}, True),
        (["settings", "data"], {"val": {"path": "dev", "layout": "auto"}}, False),
        (["settings", "data"], {"split_values": {"train": 1, "val": 0}}, False),
        (["emulated"], False, False),
        (["name"], "ingest/fixed", False),
        (["data", "path"], "/data/cars", False),
        (["cluster", "groups", 1, "max_nodes"], 4, False),
        (["cluster", "groups", 0, "accelerator"], "H100", False),
        (["settings", "ingest", "rows"], 100, False),
        (["settings", "ingest", "image_size"], 64, False),
    ],
)
def test_what_continues_a_series_of_ingest(path, value, continues):
    assert (conditions_id(changed(path, value), "ingest") == conditions_id(a_record(**INGEST), "ingest")) == continues


def test_every_workload_key_is_a_setting():
    settings = RunSettings().model_dump()
    for section, name in (key.split(".") for keys in WORKLOAD.values() for key in keys):
        assert name in settings[section]


def test_records_are_the_truth_whatever_the_index_and_the_cache_say(place):
    kept, deleted, damaged, retried = a_history(place, 4, **INGEST)
    crashed = a_record(4, **INGEST).model_copy(update={"status": "crashed"})
    attempt = Attempt(run_folder(place, crashed.run_id), 1)
    attempt.write_start(crashed)
    assert listed(place) == (
        [(crashed.run_id, "crashed"), *((one.run_id, "completed") for one in (retried, damaged, deleted, kept))],
        {},
    )

    run_folder(place, deleted.run_id).delete_folder()
    record_file(place, damaged).write_bytes(b'{"schema_version": 1')
    store(retried.model_copy(update={"attempt": 2, "status": "failed"}), place, remembered=False)
    attempt.write_end(crashed.model_copy(update={"status": "cancelled"}))
    runs, skipped = listed(place)
    assert runs == [(crashed.run_id, "cancelled"), (retried.run_id, "failed"), (kept.run_id, "completed")]
    assert skipped == {damaged.run_id: f"{record_file(place, damaged)} is damaged: it is not a run record"}


def test_a_known_run_is_not_read_again_and_a_short_list_reads_no_others(tmp_path, monkeypatch):
    storage, read = Location(uri=str(tmp_path)), []
    records, reading = a_history(storage, 6, **INGEST), Location.read_bytes
    monkeypatch.setattr(Location, "read_bytes", lambda self: read.append(self) or reading(self))
    for _ in range(2):
        history = History(storage)
        assert len(list(digests(history, history.runs()[:2]))) == 2
    assert read == [record_file(storage, records[5]), record_file(storage, records[4])]


def test_strays_a_lost_index_and_a_damaged_cache_cost_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "home", lambda: tmp_path / "home")
    storage = Location(uri=str(tmp_path))
    a_history(storage, 3, **INGEST)
    before = listed(storage)
    shutil.rmtree(tmp_path / "history")
    (tmp_path / "runs" / "notes.txt").write_text("ours")
    (tmp_path / "runs" / "just-begun").mkdir()
    (storage / "history" / "README").write_bytes(b"")
    (cache,) = (tmp_path / "home" / "cache").iterdir()
    shutil.rmtree(cache)
    cache.write_bytes(b"not a folder")
    assert listed(storage) == listed(storage) == before


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-12], lambda data: data[:-30] + bytes(8) + data[-22:]]
)
def test_a_damaged_file_of_the_cache_is_made_anew(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(caching, "home", lambda: tmp_path / "home")
    storage = Location(uri=str(tmp_path))
    a_history(storage, 2, **INGEST)
    history = History(storage)
    before = list(digests(history, history.runs()))
    files = list((tmp_path / "home" / "cache").glob("*/*"))
    assert (len(files), files[0].parent.stat().st_mode & 0o077) == (2, 0)
    for file in files:
        file.write_bytes(damage(file.read_bytes()))
    assert list(digests(history, history.runs())) == before


def test_concurrent_writers_and_readers_lose_nothing(place):
    def write_and_read(seed):
        record = store(a_record(0, seed=seed, **INGEST), place)  # all at the same instant
        assert (record.run_id, "completed") in listed(place)[0]
        return record.run_id

    with ThreadPoolExecutor(4) as pool:
        written = set(pool.map(write_and_read, range(6)))
    assert listed(place) == ([(run_id, "completed") for run_id in sorted(written, reverse=True)], {})


def test_runs_are_found_by_prefix_or_by_place(tmp_path):
    storage = Location(uri=str(tmp_path))
    with pytest.raises(InputError, match="no latest run"):
        History(storage).find("latest")
    first, last = a_record(0, **INGEST), a_record(2, **INGEST)
    first.run_id, last.run_id = "abc1", "abc2"
    for record in (first, a_record(1, name="ingest/fixed", **INGEST), last):
        store(record, storage)
    history = History(storage)
    assert [history.find(one).run_id for one in ("latest", "previous", "abc1")] == ["abc2", "abc1", "abc1"]
    with pytest.raises(InputError, match="Give more of the id"):
        history.find("abc")
    with pytest.raises(InputError, match="has no run xyz"):
        history.find("xyz")
