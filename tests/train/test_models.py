import pytest
import torch
import torchvision
from safetensors.torch import save_file

from nighttrain.errors import InputError
from nighttrain.storage import Location
from nighttrain.train.models import build_model, logits_of
from nighttrain.train.weights import load_weights
from nighttrain.train.zoo import torchvision_names


def test_the_names_read_from_torchvisions_source_are_its_classifiers():
    assert torchvision_names() == torchvision.models.list_models(torchvision.models)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("name", "side"), [("small", 8), ("small", 224), ("resnet18", 32), ("googlenet", 64)])
def test_a_model_gives_one_logit_per_class(name, side):
    images = torch.randn(2, side, side, 3).permute(0, 3, 1, 2)
    assert logits_of(build_model(name, 7), images, name).shape == (2, 7)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("plain.pth", torch.save),
        ("ddp.pt", lambda state, file: torch.save({"model": {f"module.{k}": v for k, v in state.items()}}, file)),
        ("model.safetensors", lambda state, file: save_file({k: v.contiguous() for k, v in state.items()}, file)),
    ],
)
def test_weights_for_other_classes_load_all_but_the_last_layer(tmp_path, name, save):
    trained, fresh = build_model("small", 1000), build_model("small", 3)
    save(trained.state_dict(), tmp_path / name)
    assert "8.weight, 8.bias have other shapes" in load_weights(fresh, Location(uri=str(tmp_path / name)))
    assert torch.equal(fresh[0][0].weight, trained[0][0].weight)


@pytest.mark.parametrize(
    ("content", "cause"),
    [({"other.weight": torch.ones(1)}, "not for this model"), (torch.nn.ReLU(), "not a state dict")],
)
def test_other_files_are_refused(tmp_path, content, cause):
    torch.save(content, tmp_path / "weights.pt")
    with pytest.raises(InputError, match=cause):
        load_weights(build_model("small", 3), Location(uri=str(tmp_path / "weights.pt")))


def test_the_weights_of_a_deeper_model_are_refused_and_a_spare_head_is_named(tmp_path):
    torch.save(build_model("resnet34", 3).state_dict(), tmp_path / "deeper.pt")
    with pytest.raises(InputError, match=r"larger model: this one has no layer1\.2"):
        load_weights(build_model("resnet18", 3), Location(uri=str(tmp_path / "deeper.pt")))
    torch.save(build_model("small", 3).state_dict() | {"aux.weight": torch.ones(1)}, tmp_path / "headed.pt")
    assert "aux.weight, are not used" in load_weights(
        build_model("small", 3), Location(uri=str(tmp_path / "headed.pt"))
    )
