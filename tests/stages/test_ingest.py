import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from nighttrain.storage import Location
from tests.ingest.decode.images import encode
from tests.support.data import write_folders, write_parquet, write_shards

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
