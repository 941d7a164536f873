import pytest
from PIL import Image

from nighttrain.ingest.sources import DataSettings, scan
from nighttrain.storage import Location
from nighttrain.train import hub
from nighttrain.train.job import make_recipe
from nighttrain.train.settings import TrainSettings


@pytest.mark.parametrize(("side", "augmentation"), [(28, "shift"), (64, "shift"), (65, "imagenet")])
def test_small_images_are_not_mirrored(tmp_path, side, augmentation):
    for label in ("2", "5"):
        (tmp_path / label).mkdir()
        for shade in range(3):
            Image.new("L", (side, side), int(label) * 10 + shade).save(tmp_path / label / f"{shade}.png")
    assert make_recipe(TrainSettings(), scan(DataSettings(path=str(tmp_path))), 2).augmentation == augmentation


def test_the_generated_set_keeps_the_augmentation_of_its_histories():
    assert make_recipe(TrainSettings(), scan(DataSettings(generated_rows=8)), 2).augmentation == "imagenet"


@pytest.mark.parametrize("file", ["pytorch_model.bin", "best/last.pt"])
def test_a_run_keeps_the_hubs_commit_although_its_branch_moves(tmp_path, monkeypatch, file):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = Location(uri=str(tmp_path / "models--team--model"))
    uri = "hf://team/model" if file in hub.USUAL_FILES else f"hf://team/model/{file}"

    def publish(commit):
        (repository / f"snapshots/{commit}/{file}").write_bytes(commit.encode())
        (repository / "refs/main").write_bytes(commit.encode())

    def fetched_by(run):
        revision = hub.pinned_revision(uri, Location(uri=str(tmp_path / run)))
        return revision, hub.download(hub.at_revision(uri, revision))[0].read_text()

    publish(first := "a" * 40)
    assert fetched_by("monday") == (first, first)
    publish(second := "b" * 40)
    assert (fetched_by("monday"), fetched_by("tuesday")) == ((first, first), (second, second))
