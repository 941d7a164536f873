import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import RandomResizedCrop

from nighttrain.ingest.decode import crops

SAMPLES = 2000


def our_boxes(width, height, seeds):
    drawn = (crops.random_resized(width, height, seed) for seed in seeds)
    return np.array([(crop.top, crop.left, crop.bottom - crop.top, crop.right - crop.left) for crop in drawn])


def torchvision_boxes(width, height, count):
    image = torch.empty(3, height, width)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return np.array([RandomResizedCrop.get_params(image, [0.05, 1.0], [0.75, 1.33]) for _ in range(count)])


def features(boxes):
    top, left, height, width = boxes.T
    return {"top": top, "left": left, "height": height, "width": width, "area": width * height, "ratio": width / height}


@pytest.mark.parametrize(("width", "height"), [(500, 375), (120, 700), (9, 7)])
def test_crops_follow_the_distribution_of_torchvisions(width, height):
    ours = features(our_boxes(width, height, range(SAMPLES)))
    theirs = features(torchvision_boxes(width, height, SAMPLES))
    for name in ours:
        assert stats.ks_2samp(ours[name], theirs[name], method="asymp").pvalue > 0.001, name


@pytest.mark.parametrize(("width", "height"), [(4000, 30), (30, 4000), (1, 1), (1, 500), (500, 1)])
def test_when_no_crop_fits_the_fallback_is_torchvisions(width, height):
    assert (our_boxes(width, height, range(20)) == torchvision_boxes(width, height, 1)).all()


@pytest.mark.parametrize("first", [0, 2**32 - SAMPLES // 2, 2**64 - SAMPLES])
def test_consecutive_seeds_give_independent_crops_and_flips(first):
    drawn = np.array([crops.random_resized(500, 375, seed) for seed in range(first, first + SAMPLES)], float)
    between_neighbours = np.corrcoef(drawn[:-1].T, drawn[1:].T)[:5, 5:]
    assert np.abs(between_neighbours).max() < 0.09
    assert drawn[:, 4].mean() == pytest.approx(0.5, abs=0.04)
