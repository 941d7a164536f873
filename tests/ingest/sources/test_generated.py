import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from nighttrain.errors import InputError
from nighttrain.ingest.sources import DataSettings, scan


def test_concurrent_scans_share_one_set_of_photo_sized_images(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path))
    with ThreadPoolExecutor(2) as pool:
        catalog, other = pool.map(scan, [DataSettings(generated_rows=16)] * 2)
    assert catalog == other
    assert len(list((tmp_path / "generated").iterdir())) == 1
    assert catalog.generated
    assert catalog.describe().items() >= {"path": "generated", "rows": {"train": 16, "val": 4}}.items()

    images = list(catalog.source.read(catalog.splits["train"]))
    sizes = {Image.open(io.BytesIO(image)).size for image in images}
    assert len(sizes) > 8
    assert all(130_000 < width * height < 230_000 for width, height in sizes)
    assert 80_000 < np.mean([len(image) for image in images]) < 130_000


def test_small_crops_tell_the_class_mostly_but_not_always():
    catalog = scan(DataSettings(generated_rows=128))

    def tints(split):
        rows = catalog.splits[split]
        crops = [Image.open(io.BytesIO(image)).crop((0, 0, 96, 96)) for image in catalog.source.read(rows)]
        colours = np.array([np.asarray(crop).mean((0, 1)) for crop in crops])
        return colours - colours.mean(1, keepdims=True), rows["label"].to_numpy()

    (train, train_labels), (val, val_labels) = tints("train"), tints("val")
    centres = np.array([train[train_labels == label].mean(0) for label in range(len(catalog.classes))])
    assert ((val @ centres.T).argmax(1) == val_labels).mean() > 0.7
    assert ((train @ centres.T).argmax(1) == train_labels).mean() < 1


def test_a_home_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path / "file"))
    with pytest.raises(InputError, match="NIGHTTRAIN_HOME"):
        scan(DataSettings(generated_rows=4))
