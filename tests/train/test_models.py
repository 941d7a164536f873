import pytest
import torch
import torchvision

from nighttrain.train.models import build_model, logits_of
from nighttrain.train.zoo import torchvision_names


def test_the_names_read_from_torchvisions_source_are_its_classifiers():
    assert torchvision_names() == torchvision.models.list_models(torchvision.models)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("name", "side"), [("small", 8), ("small", 224), ("resnet18", 32), ("googlenet", 64)])
def test_a_model_gives_one_logit_per_class(name, side):
    images = torch.randn(2, side, side, 3).permute(0, 3, 1, 2)
    assert logits_of(build_model(name, 7), images, name).shape == (2, 7)
