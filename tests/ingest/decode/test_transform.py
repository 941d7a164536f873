import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional

from nighttrain.ingest.decode import Transform, compiled, crops, decode_image, decoder_name
from nighttrain.ingest.loaders.torchvision_recipes import float_first, pillow_first
from tests.ingest.decode.images import distance, encode, photo, transformed

# The distances that docs/decoding.md states.
MEAN_DISTANCE = 1.0
MEAN_DISTANCE_AT_REDUCED_SCALE = 3.0


def resampled(subsampling, written, claimed):
    """A layout that Pillow cannot write, from one with as many blocks: a jumbled picture, but a valid file."""
    data = encode(photo(320, 320), subsampling=subsampling)
    assert bytes([3, 1, written]) in data
    return data.replace(bytes([3, 1, written]), bytes([3, 1, claimed]), 1)


JPEGS = {
    "4:4:4": lambda: encode(photo(), subsampling=0, quality=97, optimize=True),
    "4:2:2": lambda: encode(photo(), subsampling=1),
    "4:2:0": lambda: encode(photo(403, 301), subsampling=2),
    "4:4:0": lambda: resampled(1, 0x21, 0x12),
    "4:1:1": lambda: resampled(2, 0x22, 0x41),
    "grey": lambda: encode(photo().convert("L")),
    "full blocks": lambda: encode(photo(), subsampling=0, quality=100),
    "coarse": lambda: encode(photo(), quality=15),
    "restart markers": lambda: encode(photo(), restart_marker_blocks=7),
}


def torchvision_decode(data):
    return functional.pil_to_tensor(Image.open(io.BytesIO(data)).convert("RGB"))


def torchvision_crop(image, seed, size):
    left, top, right, bottom, mirror = crops.random_resized(image.shape[2], image.shape[1], seed)
    resized = functional.resized_crop(image, top, left, bottom - top, right - left, [size, size], antialias=True)
    return (functional.horizontal_flip(resized) if mirror else resized).permute(1, 2, 0).numpy()


@pytest.mark.parametrize("kind", JPEGS)
def test_random_crops_are_torchvisions_pixels(decoder, kind):
    data = JPEGS[kind]()
    image = torchvision_decode(data)
    for seed in range(8):
        assert distance(transformed(data, seed), torchvision_crop(image, seed, 224)) < MEAN_DISTANCE


@pytest.mark.parametrize("size", [37, 100, 224])
def test_large_photos_are_antialiased_like_torchvisions(decoder, size):
    data = encode(photo(1203, 901))
    image = torchvision_decode(data)
    allowed = MEAN_DISTANCE if decoder == "c" else MEAN_DISTANCE_AT_REDUCED_SCALE
    for seed in range(6):
        assert distance(transformed(data, seed, size=size), torchvision_crop(image, seed, size)) < allowed


@pytest.mark.parametrize(("width", "height"), [(400, 300), (301, 403), (64, 48)])
def test_evaluation_is_torchvisions_resize_and_centre_crop(decoder, width, height):
    data = encode(photo(width, height), subsampling=0)
    expected = functional.center_crop(functional.resize(torchvision_decode(data), [256], antialias=True), [224, 224])
    ours = decode_image(data)
    assert (ours.shape, ours.dtype) == ((224, 224, 3), np.uint8)
    assert distance(ours, expected.permute(1, 2, 0)) < MEAN_DISTANCE


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 1), (2, 3), (17, 9)])
@pytest.mark.parametrize("augmentation", ["imagenet", "none", "whole"])
def test_slivers_fill_the_output_and_nothing_beside_it(decoder, shape, augmentation):
    batch = np.zeros((3, 21, 21, 3), np.uint8)
    Transform(21, augmentation).into(batch[1], encode(Image.new("RGB", shape, (200, 100, 50))), seed=1)
    assert np.abs(batch[1].astype(int) - (200, 100, 50)).max() <= 2
    assert not batch[::2].any()


@pytest.mark.parametrize(("augmentation", "columns"), [("shift", [5]), ("light", [5, 22])])
def test_small_images_shift_by_up_to_a_fourteenth_and_only_light_mirrors_them(decoder, augmentation, columns):
    image = Image.new("L", (28, 28))
    image.putpixel((5, 10), 255)
    data = encode(image)
    expected = {(10 + down, column + across) for column in columns for down in range(-2, 3) for across in range(-2, 3)}

    def brightest(planes):
        return {np.unravel_index(np.argmax(plane), (28, 28)) for plane in planes}

    assert (
        brightest(transformed(data, seed, size=28, augmentation=augmentation)[..., 0] for seed in range(400))
        == expected
    )
    torch.manual_seed(0)
    for recipe in (float_first(Transform(28, augmentation)), pillow_first(Transform(28, augmentation))):
        assert brightest(recipe(data)[0].numpy() for _ in range(400)) == expected


def test_each_augmentation_has_its_evaluation():
    assert Transform(96, "imagenet", 5).for_evaluation() == Transform(96, "none", 5)
    evaluation = Transform(28, "light").for_evaluation()
    assert evaluation.for_evaluation() == Transform(28, "shift").for_evaluation() == evaluation
    whole = transformed(encode(photo(28, 28), "PNG"), size=28, augmentation=evaluation.augmentation)
    assert np.array_equal(whole, photo(28, 28))


def test_pixels_depend_only_on_the_file_and_the_seed_in_any_thread(decoder):
    data = encode(photo())
    seeds = [0, 1, np.uint64(2**64 - 1), 2**63] * 4
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: transformed(memoryview(data), seed).tobytes(), seeds))
    assert results == [transformed(data, seed).tobytes() for seed in seeds[:4]] * 4
    assert len(set(results)) == 4


def test_a_transform_survives_pickling():
    assert pickle.loads(pickle.dumps(Transform(32, "light", 9))) == Transform(32, "light", 9)


@pytest.mark.parametrize(
    "out",
    [
        np.empty((8, 7, 3), np.uint8),
        np.empty((8, 8, 3), np.float32),
        np.empty((8, 16, 3), np.uint8)[:, ::2],
        np.frombuffer(bytes(192), np.uint8).reshape(8, 8, 3),
    ],
)
def test_an_unsuitable_output_is_refused_before_c_writes_to_it(out):
    with pytest.raises(ValueError, match="C-contiguous 8 × 8 × 3"):
        Transform(8).into(out, encode(photo()), 0)


@pytest.mark.parametrize("kind", JPEGS)
def test_common_jpegs_take_the_c_path(c_decoder, kind):
    assert compiled.prepare(np.empty((8, 8, 3), np.uint8), JPEGS[kind](), crops.whole, 10**8)()
    assert decoder_name().startswith("C crop decoder")


def test_without_a_compiler_the_name_says_why(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(compiled, "library", compiled.library.__wrapped__)
    assert decoder_name().startswith("Pillow (fallback")
    assert "no-such-compiler" in decoder_name()
    assert decode_image(encode(photo())).shape == (224, 224, 3)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("nighttrain.ingest", {"numpy", "PIL"}), ("nighttrain.ingest.decode", {"torch", "torchvision", "ray"})],
)
def test_imports_stay_light(module, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert not unwanted & set(loaded.split())
