import itertools
import time
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from nighttrain.storage import Location
from tests.ingest.decode.images import encode
from tests.support.data import write_folders, write_parquet, write_shards
from tests.support.docs import unlike_the_manual
from tests.support.fault_proxy import SLOW_DOWN

pytestmark = pytest.mark.slow


def test_every_loader_delivers_the_same_rows_as_the_same_tensors(cluster, tmp_path):
    folders = write_folders(Location(uri=str(tmp_path / "folders")), side=64, train=50)
    cut = folders / "train/red/0002.jpg"
    cut.write_bytes(cut.read_bytes()[:-300])
    write_parquet(tmp_path / "train.parquet", 50, side=64, row_group_size=20)
    shards = write_shards(tmp_path / "shards", {"train-0.tar": 50})
    paths = [folders.uri, str(tmp_path / "train.parquet"), str(shards)]

    result = cluster.new_run().stage("probe", "tests.stages.probes:load_each_way", paths=paths, rows=120)

    assert len(result.details) == 12, result.failure
    for case, found in result.details.items():
        assert (found["once"], found["kinds"], found["same_labels"]) == (True, ["float32 (3, 32, 32)"], True), case
        if not case.endswith("mock"):
            assert found["unreadable"] == (["train/red/0002.jpg"] if "folders " in case else []), case
            assert found["distance"] < 0.15, case  # two different pictures of noise are 0.3 apart


def write_six_tints(file, labels):
    """One row group of noise, which is tinted by its class."""
    random, images = np.random.default_rng(len(labels)), []
    for label in labels:
        tint = [(label + 1) >> channel & 1 for channel in range(3)]
        pixels = random.integers(0, 200, (16, 16, 3)) + 20 * np.array(tint)
        images.append(encode(Image.fromarray(pixels.astype(np.uint8)), "PNG"))
    pq.write_table(pa.table({"image": images, "label": labels}), file)


def test_parquet_sorted_by_class_is_learned_in_one_epoch(cluster, tmp_path):
    write_six_tints(tmp_path / "train.parquet", np.repeat(np.arange(6), 1100))
    write_six_tints(tmp_path / "val.parquet", np.repeat(np.arange(6), 100))
    run = cluster.new_run(
        {"data.path": str(tmp_path), "train.model": "small", "train.epochs": 1, "validation.fn": "inline"}
    )
    trained = run.train()
    assert trained.status == "completed", trained.failure
    assert run.validate(trained).details["checkpoints"][-1]["metrics"]["accuracy"] > 0.85


def test_one_row_group_of_very_many_rows_is_read(cluster, tmp_path):
    write_parquet(tmp_path / "train.parquet", 30_000, side=8)
    settings = {"ingest.rows": 30_000, "ingest.repeats": 1, "ingest.image_size": 8, "ingest.batch_size": 512}
    result = cluster.new_run({"data.path": str(tmp_path / "train.parquet"), **settings}).ingest()
    assert result.status == "completed", result.failure
    assert result.metric("ingest.rows").value == 30_000


def test_a_slow_bucket_is_named_as_reading_and_too_many_unreadable_files_fail(cluster, bucket, proxy):
    photos = write_folders(bucket / "photos", train=96, val=3)
    for name in ("blue/0000.jpg", "red/0002.jpg"):
        (photos / f"train/{name}").write_bytes(b"<html>Not found</html>")
    proxy.fault = lambda request: time.sleep(0.3 if request.path.endswith(".jpg") else 0)
    settings = {"data.path": photos.uri, "data.endpoint": proxy.url, "ingest.rows": 384, "ingest.repeats": 1}
    result = cluster.new_run(settings).ingest()

    assert result.details["bottleneck"] == "reading", result
    assert (result.metric("ingest.rows").value, result.metric("ingest.skipped_rows").value) == (376, 8)
    assert result.failure.kind == "check"
    assert "2 of 96 rows were skipped" in result.failure.message
    assert "train/blue/0000.jpg" in result.failure.message


def test_throttling_is_outlasted_counted_and_named(cluster, bucket, proxy):
    photos, answers = write_folders(bucket / "photos", train=48, val=3), []
    turns = defaultdict(lambda: itertools.cycle([False, True]))

    def throttle(request):
        if not request.path.endswith(".jpg") or next(turns[request.path]):
            return None
        time.sleep(3)  # far longer than the test's server takes for an answer, even on a busy machine
        answers.append(SLOW_DOWN)
        return SLOW_DOWN

    settings = {"data.path": photos.uri, "data.endpoint": proxy.url, "ingest.rows": 192, "ingest.repeats": 1}
    run = cluster.new_run(settings)
    proxy.fault = throttle
    result = run.ingest()

    assert (result.status, result.details["bottleneck"]) == ("completed", "throttling"), result
    requests, retries = (result.metric(name).value for name in ("ingest.requests", "ingest.request_retries"))
    assert (requests - retries, result.metric("ingest.skipped_rows").value) == (192, 0)
    assert 0 < retries <= answers.count(SLOW_DOWN)
    stored = sum(len(file.read_bytes()) for file in (photos / "train").files())
    assert result.metric("ingest.fetched_mb").value == pytest.approx(4 * stored / 1e6)
    assert result.metric("ingest.request_p99_ms").value >= result.metric("ingest.request_p50_ms").value > 0
    assert not unlike_the_manual([result])


def test_one_compressed_shard_feeds_three_trainers(cluster, bucket):
    write_shards(bucket, {"train-0.tar.gz": 150, "val-0.tar.gz": 9})
    settings = {"data.path": bucket.uri, "data.endpoint": bucket.endpoint, "ingest.rows": 384, "ingest.repeats": 1}
    result = cluster.new_run(settings).ingest()
    assert (result.status, result.metric("ingest.rows").value) == ("completed", 384), result
    assert all(rank["rows"] for rank in result.details["wait_by_rank"])
    assert result.metric("ingest.requests").value > 0


def test_a_users_pipeline_trains_the_model_and_the_stock_one_is_measured_beside_it(cluster, project, photos):
    settings = {"ingest.step": "model", "ingest.image_size": 32, "ingest.repeats": 1, "ingest.reference_share": 0.01}
    result = cluster.new_run({"ingest.loader": "loaders:photos", **settings}, project).ingest()
    assert result.status == "completed", result.failure
    assert result.metric("ingest.rows", loader="loaders:photos").value == len((photos / "train").files())
    assert "counted, since there is no column `id`" in result.checks[0].detail
    assert result.metric("ingest.reference_rows_per_s").value > 0
    assert not unlike_the_manual([result])


def test_what_is_wrong_with_a_users_pipeline_is_named(cluster, project):
    run = cluster.new_run({"ingest.loader": "loaders:tokens", "ingest.rows": 300, "ingest.repeats": 1}, project)
    names = ["tokens", "twice", "broken", "cached", "listed"]
    found = run.stage("probe", "tests.stages.probes:try_loaders", settings=run.settings.ingest, names=names).details
    assert found["tokens"] == "300 rows, checked by id"
    assert found["twice"].startswith("50 repeated, such as id 0")
    assert found["broken"].startswith("user code: loaders:broken raised KeyError: 'di' (loaders.py, line ")
    assert found["cached"].startswith("user code: loaders:cached returned a materialized Dataset")
    assert found["listed"] == "user code: loaders:listed must return a ray.data.Dataset, and returned [1, 2, 3]"


def test_a_slow_accelerator_is_named_as_the_trainer(cluster):
    settings = {"ingest.step": "emulated", "ingest.accelerator_rows_per_s": 50, "ingest.rows": 768, "ingest.repeats": 1}
    result = cluster.new_run(settings).ingest()
    assert (result.status, result.details["bottleneck"]) == ("completed", "trainer"), result
    assert 0.9 < result.metric("ingest.accelerator_utilization").value <= 1
    assert result.metric("ingest.rows_per_s").value <= 3 * 50


def test_large_photos_are_named_as_decoding_while_the_real_model_trains(cluster, tmp_path):
    photos = write_folders(Location(uri=str(tmp_path)), side=1500, train=6, val=3)
    settings = {"ingest.step": "model", "ingest.image_size": 32, "ingest.rows": 1100, "ingest.repeats": 1}
    result = cluster.new_run({"data.path": photos.uri, **settings}).ingest()
    assert (result.status, result.details["bottleneck"]) == ("completed", "decoding"), result
    assert 0 < result.metric("ingest.accelerator_utilization").value < 0.9
    assert "starved" in result.notes[1]
