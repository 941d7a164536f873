import argparse
import collections
import gzip
import io
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save as as_safetensors
from torch import nn

from nighttrain.errors import InputError
from nighttrain.storage import Location
from nighttrain.train.models import build_model
from nighttrain.train.weights import load_weights
from nighttrain.train.weights_file import read_tensors

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
OLD_FORMAT = {"_use_new_zipfile_serialization": False}


class Attributes(dict):
    pass


class Touches:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def saved(content, **options):
    torch.save(content, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return buffer.getvalue()


def halves(model):
    """Its state with every value 0.5, in a few bytes for each tensor."""
    return {name: torch.tensor(0.5).expand(tensor.shape) for name, tensor in model.state_dict().items()}


def not_loaded(model):
    return [name for name, tensor in model.named_parameters() if (tensor != 0.5).any()]


@pytest.fixture
def load(tmp_path):
    def load(model, content, classes=None):
        (tmp_path / "weights").write_bytes(content if isinstance(content, bytes) else saved(content))
        return load_weights(model, Location(uri=str(tmp_path / "weights")), classes)

    return load


ARGUMENTS = {
    "args": argparse.Namespace(rate=0.1, out=Path("runs")),
    "best": np.float64(0.7),
    "history": np.arange(3),
    "hyper_parameters": Attributes(rate=0.1),
    "counts": collections.defaultdict(int, cats=1),
}


@pytest.mark.parametrize(
    "pack",
    [
        lambda state: state,
        lambda state: saved(state, **OLD_FORMAT),
        lambda state: saved({"model": state} | ARGUMENTS, pickle_protocol=4),
        lambda state: as_safetensors({name: tensor.contiguous() for name, tensor in state.items()}),
        lambda state: {name: tensor.half() for name, tensor in state.items()},
        lambda state: {"model": prefixed("module._orig_mod.", state)},
        lambda state: {"state_dict": prefixed("encoder.", state) | {"criterion.weight": torch.ones(3)}},
        lambda state: {"model": state, "model_ema": {name: tensor * 2 for name, tensor in state.items()}},
        lambda state: {"net": state, "optimizer": {"state": {0: {"step": torch.ones(())}}}} | ARGUMENTS,
        lambda state: {name: tensor for name, tensor in state.items() if not name.startswith("8.")},
    ],
)
def test_ordinary_files_load_all_but_a_last_layer_for_other_classes(load, pack):
    model = build_model("small", 3)
    assert "8.weight, 8.bias start fresh" in load(model, pack(halves(build_model("small", 1000))), 3)
    assert not_loaded(model) == ["8.weight", "8.bias"]


def test_a_backbone_loads_into_a_model_that_wraps_it_and_defines_its_head_first(load):
    backbone = build_model("small", 3)[:-1]
    model = nn.ModuleDict({"head": nn.Linear(64, 3), "backbone": backbone})
    load(model, halves(backbone), 3)
    assert not_loaded(model) == ["head.weight", "head.bias"]


@pytest.mark.parametrize(
    ("name", "renaming", "fresh"),
    [
        ("densenet121", (r"(denselayer\d+\.\w+)([12])\.", r"\1.\2."), {"classifier"}),
        ("vit_b_32", (r"mlp\.([03])", lambda found: f"mlp.linear_{1 if found[1] == '0' else 2}"), {"heads.head"}),
        ("mnasnet0_5", ("", ""), {"classifier.1"}),
        ("squeezenet1_1", ("", ""), {"classifier.1"}),
        ("googlenet", ("", ""), {"fc", "aux1.fc2", "aux2.fc2"}),
    ],
)
def test_files_shaped_as_torchvision_publishes_them_load(load, name, renaming, fresh):
    with torch.device("meta"):
        published = build_model(name, 1000)
    state = {re.sub(*renaming, key): tensor for key, tensor in halves(published).items() if "num_batches" not in key}
    load(model := build_model(name, 4), saved(state, **OLD_FORMAT), 4)
    assert {name.rpartition(".")[0] for name in not_loaded(model)} == fresh
    assert getattr(model, "transform_input", True)


@pytest.mark.parametrize("classes", [3, 32, 64])
@pytest.mark.parametrize("change", [{"2.branch.0.weight": torch.ones(32, 1, 3, 3)}, {"4.branch.0.weight": None}])
def test_an_inner_layer_never_starts_fresh(load, classes, change):
    with pytest.raises(InputError, match=f"only the last layer may differ. {min(change)}"):
        load(build_model("small", classes), halves(build_model("small", 1000)) | change, classes)


def test_another_models_weights_are_refused_and_a_spare_head_is_named(load):
    deeper, small = halves(build_model("resnet34", 3)), halves(build_model("small", 3))
    with pytest.raises(InputError, match=r"larger model: this one has no layer1\.2"):
        load(build_model("resnet18", 3), deeper)
    with pytest.raises(InputError, match=r"not for this model.*first tensor is conv1"):
        load(build_model("small", 3), deeper)
    assert "aux.weight, are not used" in load(build_model("small", 3), small | {"aux.weight": torch.ones(1)})


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        (lambda _: b"", "is empty"),
        (lambda _: b"version https://git-lfs.example/spec/v1\noid sha256:00\nsize 4\n", "Git LFS pointer"),
        (lambda _: b"\n<!DOCTYPE html><title>Sign in</title>", "HTML"),
        (lambda _: b'{\n  "weight_map": {}}', "JSON"),
        (lambda _: b"Entry not found", "not a state dict"),
        (lambda state: saved(state)[:-100], "cut short"),
        (lambda state: gzip.compress(saved(state)), "gzip"),
        (lambda _: as_safetensors({"weight": torch.ones(9)})[:-1], "safetensors file that cannot be read"),
        (lambda _: zipped("model.pth"), "zip archive of other files, such as model.pth"),
        (lambda _: zipped("model/data.pkl", "model/constants.pkl"), "TorchScript"),
        (lambda _: nn.Linear(1, 1), "a pickled Linear"),
        (lambda _: saved(nn.Linear(1, 1), **OLD_FORMAT), "a pickled Linear"),
        (lambda state: saved(state, **OLD_FORMAT)[:-4], "cut short"),
        (lambda _: pickle.dumps({"weight": np.ones(1)}), "a pickle that torch.save did not write"),
        (lambda _: [torch.ones(1)], "a pickled list with no named tensor"),
        (lambda state: {"student": state, "teacher": state}, "under student and teacher"),
        (lambda state: state | {"0.0.weight": state["0.0.weight"] / 0}, "infinity in 0.0.weight"),
    ],
)
def test_what_cannot_load_is_named_for_what_it_is(load, pack, cause):
    with pytest.raises(InputError, match=cause):
        load(model := build_model("small", 3), pack(halves(model)))


@pytest.mark.parametrize("options", [{}, OLD_FORMAT])
def test_a_pickle_is_never_run(load, tmp_path, options):
    model = build_model("small", 3)
    load(model, saved({"model": halves(model), "args": Touches(tmp_path / "ran")}, **options))
    assert (not_loaded(model), (tmp_path / "ran").exists()) == ([], False)


@pytest.mark.parametrize("options", [{}, OLD_FORMAT])
def test_tensors_that_torch_will_not_load_are_read_exactly(place, options):
    shared = torch.randn(4, 6)
    state = {"view": shared.T[1:, ::2], "parameter": nn.Parameter(shared), "empty": torch.ones(0, 3)}
    dtypes = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.complex64, torch.complex128]
    dtypes += [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
    state |= {str(dtype): (shared * 50).to(dtype) for dtype in dtypes}
    (place / "weights").write_bytes(saved(state | ARGUMENTS, **options))
    torch.testing.assert_close(read_tensors(place / "weights"), state, rtol=0, atol=0)


def test_a_folder_is_refused_with_what_it_holds(place):
    (place / "state.pt").write_bytes(b"")
    with pytest.raises(InputError, match=r"is a folder, which holds state\.pt"):
        load_weights(build_model("small", 3), place)


def test_a_language_model_with_tied_weights_gets_its_output_layer(tmp_path):
    inner, tied = nn.ModuleDict({"embed_tokens": nn.Embedding(8, 4)}), torch.rand(8, 4)
    model = nn.ModuleDict({"model": inner, "lm_head": nn.Linear(4, 8, bias=False)})
    (tmp_path / "tied.safetensors").write_bytes(as_safetensors({"model.embed_tokens.weight": tied}))
    assert "copy of the embedding." in load_weights(model, Location(uri=str(tmp_path / "tied.safetensors")))
    assert torch.equal(model.lm_head.weight, tied)
