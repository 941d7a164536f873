import pytest
import torch

from nighttrain.errors import InputError
from nighttrain.train.models import build_model, logits_of


@pytest.mark.parametrize(
    ("name", "hint"), [("ResNet50", "Did you mean resnet50"), ("fasterrcnn_resnet50_fpn", "classifier")]
)
def test_a_name_that_is_no_classifier_of_torchvisions_is_refused(name, hint):
    with pytest.raises(InputError, match=hint):
        build_model(name, 7)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("name", "side"), [("small", 8), ("small", 224), ("resnet18", 32), ("googlenet", 64)])
def test_a_model_gives_one_logit_per_class(name, side):
    images = torch.randn(2, side, side, 3).permute(0, 3, 1, 2)
    assert logits_of(build_model(name, 7), images, name).shape == (2, 7)
