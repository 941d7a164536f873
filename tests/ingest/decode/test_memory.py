import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image

from nighttrain.ingest.decode import UnreadableImage, check_image, memory
from tests.ingest.decode.images import encode, photo, transformed

IN_EIGHT_THREADS = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from nighttrain.ingest.decode import check_image, memory

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

memory.BUDGET_BYTES, memory.STRIP_PIXELS = 100 << 20, 100_000
data, before = sys.stdin.buffer.read(), peak()
with ThreadPoolExecutor(8) as pool:
    list(pool.map(check_image, [data] * 8, [10**8] * 8))
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("mode", ["RGBA", "I;16"])
def test_all_threads_together_stay_within_the_budget(mode):
    data = encode(Image.new(mode, (4400, 4400)), "PNG", compress_level=1)
    assert int(subprocess.check_output([sys.executable, "-c", IN_EIGHT_THREADS], input=data)) < 250 << 20


def test_an_image_that_alone_is_over_the_budget_is_refused_from_its_header():
    sliver = encode(Image.new("1", (1, 1_000_000)), "PNG")
    with pytest.raises(UnreadableImage, match="1 × 1000000 pixels takes 3,910 MiB to decode, over the limit of 1,024"):
        check_image(sliver[:100], 10**8)


def test_a_damaged_image_gives_its_memory_back(monkeypatch):
    monkeypatch.setattr(memory, "BUDGET_BYTES", 2 << 20)
    data = encode(photo(), "PNG")
    with pytest.raises(UnreadableImage, match="truncated"):
        check_image(data[:-200], 10**8)
    following = threading.Thread(target=check_image, args=(data, 10**8), daemon=True)
    following.start()
    following.join(60)
    assert not following.is_alive()


@pytest.mark.parametrize("augmentation", ["imagenet", "none"])
def test_strips_change_only_the_rounding(monkeypatch, augmentation):
    image = photo().copy()
    image.putalpha(photo().getchannel("G"))
    data = encode(image, "PNG")
    at_once = transformed(data, size=96, augmentation=augmentation)
    monkeypatch.setattr(memory, "STRIP_PIXELS", 3000)
    assert np.abs(transformed(data, size=96, augmentation=augmentation).astype(int) - at_once).max() <= 1
