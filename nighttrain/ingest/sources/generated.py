"""The default data set: JPEGs with the size and the decoding cost of photos, in classes that can be learned.

A class is a tint over the whole picture, so that it survives any crop. Neighbouring tints overlap, so that no model
is always right.
"""

import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from nighttrain.common.home import home
from nighttrain.errors import InputError
from nighttrain.storage import Location

_VERSION = 1  # part of the folder's name: raise it whenever the pictures change
_CLASSES = ("red", "olive", "teal", "violet")
_HUE_SPREAD = math.radians(25)  # classes lie 90 degrees apart, so about 7% of pictures look like a neighbour
_TEXTURE_SIDE = 1024
_QUALITY = 92
_SIZES = ((500, 375), (500, 375), (500, 333), (375, 500))


def generate(rows: int, seed: int) -> Path:
    """The folder of the set, which is made on first use. Of several processes that make it at once, one wins."""
    target = home() / "generated" / f"v{_VERSION}-rows{rows}-seed{seed}"
    if target.is_dir():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
            _write_set(Path(scratch, "set"), rows, seed)
            Path(scratch, "set").rename(target)
    except OSError as error:
        if not target.is_dir():
            raise InputError(
                f"could not write the generated data to {target.parent} ({error}): "
                "set NIGHTTRAIN_HOME to a writable folder with free space, or set data.path."
            ) from error
    return target


def publish(folder: Path, root: Location) -> Location:
    """Copies the set, once."""
    target, done = root / folder.name, root / f"{folder.name}.done"

    def copy(file: Path) -> None:
        (target / file.relative_to(folder).as_posix()).write_bytes(file.read_bytes())

    if not done.exists():
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(copy, folder.rglob("*.jpg")))
        done.write_bytes(b"")
    return target


def _write_set(folder: Path, rows: int, seed: int) -> None:
    texture = _texture(np.random.default_rng(seed))

    def write(number: int) -> None:
        label = number % len(_CLASSES)
        path = folder / ("train" if number < rows else "val") / _CLASSES[label] / f"{number:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        _picture(label, texture, np.random.default_rng([seed, number])).save(path, quality=_QUALITY)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(rows + rows // 4)))


def _texture(random: np.random.Generator) -> Image.Image:
    """Noise whose amplitude falls with frequency, as a photo's does: it sets the size of the file."""
    frequency = np.hypot(np.fft.fftfreq(_TEXTURE_SIDE)[:, None], np.fft.rfftfreq(_TEXTURE_SIDE))
    white = random.standard_normal((4, _TEXTURE_SIDE, _TEXTURE_SIDE), np.float32)
    noise = np.fft.irfft2(np.fft.rfft2(white) / (frequency + 0.01).astype(np.float32))
    noise /= noise.std()
    pixels = 128 + 30 * noise[0] + 8 * noise[1:]
    return Image.fromarray(pixels.transpose(1, 2, 0).clip(0, 255).astype(np.uint8))


def _picture(label: int, texture: Image.Image, random: np.random.Generator) -> Image.Image:
    width, height = (round(side * random.uniform(0.9, 1.1)) for side in _SIZES[random.integers(len(_SIZES))])
    hue = 2 * math.pi * label / len(_CLASSES) + random.normal(0, _HUE_SPREAD)
    tint = random.uniform(30, 60) * np.cos(hue - 2 * math.pi * np.arange(3) / 3)
    patches = random.uniform(100, 156) + tint + random.normal(0, 25, (5, 6, 1)) + random.normal(0, 12, (5, 6, 3))
    colours = Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize((width, height), Image.Resampling.BILINEAR)
    left, top = (int(random.integers(_TEXTURE_SIDE - side)) for side in (width, height))
    return ImageChops.add(colours, texture.crop((left, top, left + width, top + height)), offset=-128)
