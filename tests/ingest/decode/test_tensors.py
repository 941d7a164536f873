import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional

from nighttrain.ingest.decode import tensors
from nighttrain.ingest.decode.tensors import MEAN, STD, Normalizer


def random_batch(*shape):
    batch = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    batch.flags.writeable = False
    return batch


def torchvision_normalise(batch):
    return functional.normalize(torch.from_numpy(batch.copy()).permute(0, 3, 1, 2) / 255, list(MEAN), list(STD))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_compiler", [True, False])
def test_batches_of_changing_shape_match_torchvision(monkeypatch, has_compiler):
    if not has_compiler:
        monkeypatch.setattr(tensors, "_kernel", lambda: None)
    normalize = Normalizer("cpu")
    for batch in (random_batch(2, 5, 7), random_batch(4, 32, 32), random_batch(1, 1, 1), random_batch(3, 9, 8)[::-1]):
        torch.testing.assert_close(normalize(batch), torchvision_normalise(batch))


def test_the_output_buffer_is_reused():
    normalize = Normalizer("cpu")
    first = normalize(random_batch(4, 8, 8))
    assert normalize(random_batch(3, 8, 8)).data_ptr() == first.data_ptr()


def test_other_layouts_are_refused():
    with pytest.raises(ValueError, match="N × H × W × 3 uint8"):
        Normalizer("cpu")(np.zeros((2, 3, 8, 8), np.uint8))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_on_a_gpu():
    batch = random_batch(4, 32, 32)
    torch.testing.assert_close(Normalizer("cuda")(batch), torchvision_normalise(batch).cuda())
