"""Feeds damaged JPEGs to the C decoder, built with AddressSanitizer and UndefinedBehaviorSanitizer.

    python benchmarks/fuzz_decoder.py --cases 100000 --seed 1

Inputs go through the Python header reader, as they do in use. Needs GCC and its sanitiser libraries, and exits 77
without them. Any other status but 0 is a finding: its input is left in a file whose path is printed.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from nighttrain.ingest.decode import UnreadableImage, compiled, crops, jpeg_header, pillow

SANITISERS = "-g -fsanitize=address,undefined,float-cast-overflow,float-divide-by-zero -fno-sanitize-recover=all"
UNAVAILABLE = 77
MAX_PIXELS = 300_000
MUTANTS_PER_FILE = 25
MAX_GREY_DISTANCE = 2
INTERESTING_BYTES = (0, 1, 2, 3, 4, 0x0F, 0x10, 0x11, 0x12, 0x14, 0x21, 0x22, 0x31, 0x41, 0x7F, 0x80, 0xF0, 0xFF)


def valid_jpeg(random: Random) -> bytes:
    width, height = (random.choice([random.randint(1, 20), random.randint(1, 150)]) for _ in range(2))
    noise = Image.frombytes("RGB", (width, height), random.randbytes(3 * width * height))
    image = noise.reduce(random.choice([1, 1, 4, 16])).resize((width, height))
    exif = Image.Exif()
    exif[jpeg_header.ORIENTATION_TAG] = random.randint(1, 8)
    file = io.BytesIO()
    image.convert(random.choice(["RGB", "RGB", "L"])).save(
        file,
        "JPEG",
        quality=random.choice([10, 75, 95, 100]),
        subsampling=random.randint(0, 2),
        optimize=random.random() < 0.5,
        restart_marker_blocks=random.choice([0, 0, 1, 5]),
        exif=exif,
        icc_profile=bytes(200),
    )
    return file.getvalue()


def damage(jpeg: bytes, random: Random) -> bytes:
    """Half of the changes land just after a marker, where the sizes and tables are."""
    data = bytearray(jpeg)
    markers = [jpeg.find(bytes([0xFF, marker])) for marker in (0xC0, 0xC0, 0xC4, 0xDA, 0xDB, 0xDD, 0xE1)]
    markers.append(jpeg.rfind(b"\xff\xc4"))
    for _ in range(random.choice([1, 1, 2, 6])):
        near_marker = random.choice(markers) + random.randrange(random.choice([20, 20, 60]))
        at = (near_marker if random.random() < 0.5 else -random.randrange(len(data))) % len(data)
        length = random.choice([1, 2, 30, 1000])
        match random.randrange(7):
            case 0 | 1:
                data[at] = random.choice(INTERESTING_BYTES)
            case 2:
                data[at] ^= 1 << random.randrange(8)
            case 3:
                data[at : at + length] = random.randbytes(length).replace(b"\xff", b"\xff\0")
            case 4:
                data[at:at] = random.choice([b"\0", b"\xff\0", b"\xfe"]) * length
            case 5:
                del data[at + 1 : at + 1 + length]
            case _:
                data[at + 1 :] = random.choice([b"", b"\xff", b"\xff\xd9"])
    return bytes(data)


def crop_in_c(out: np.ndarray, data: bytes, choose: crops.ChooseCrop) -> bool:
    fill = compiled.prepare(out, data, choose, MAX_PIXELS)
    return fill is not None and fill()


def decode(data: bytes, random: Random) -> str:
    """Fails unless the outcome is the same for every crop, and the pixels depend only on the file and the crop."""
    size = random.choice([1, 3, 8, 13, 32, 67])
    choices = [
        crops.whole,
        partial(crops.centre, size=size),
        partial(crops.random_resized, seed=random.getrandbits(64)),
    ]
    outcomes = set()
    for choose in choices:
        outs = [np.full((size, size, 3), fill, np.uint8) for fill in (0, 255)]
        try:
            decoded = all(crop_in_c(out, data, choose) for out in outs)
        except UnreadableImage:
            outcomes.add("refused")
            continue
        outcomes.add("decoded" if decoded else "declined")
        assert not decoded or np.array_equal(*outs), "the same crop gave different pixels"
    assert len(outcomes) == 1, f"the outcome depends on the crop: {outcomes}"
    return outcomes.pop()


def compare_with_pillow(jpeg: bytes, random: Random) -> None:
    """On grey files only: in colour noise, the order of resizing and clipping matters too much."""
    size = random.randint(76, 160)  # large enough that Pillow decodes at full scale
    choose = partial(crops.random_resized, seed=random.getrandbits(64))
    ours, theirs = np.empty((2, size, size, 3), np.uint8)
    assert crop_in_c(ours, jpeg, choose), "a valid file was declined"
    if Image.open(io.BytesIO(jpeg)).mode == "L":
        pillow.crop_into(theirs, jpeg, choose, MAX_PIXELS)
        assert np.abs(ours.astype(int) - theirs).max() <= MAX_GREY_DISTANCE, "the pixels are not Pillow's"


def fuzz(cases: int, seed: int, latest_input: Path) -> None:
    if isinstance(reason := compiled.library(), Exception):
        raise reason
    random, outcomes = Random(seed), Counter[str]()
    with latest_input.open("wb", buffering=0) as record:
        for case in range(cases):
            if is_valid := case % MUTANTS_PER_FILE == 0:
                jpeg = valid_jpeg(random)
            data = jpeg if is_valid else damage(jpeg, random)
            record.seek(0)
            record.truncate(record.write(data))
            if is_valid:
                compare_with_pillow(data, random)
            outcomes[decode(data, random)] += 1
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))


def run_sanitised(portable: bool) -> int:
    """The sanitiser has to be loaded before Python, so this script runs itself again."""
    runtime = shutil.which("gcc") and subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if not runtime or not Path(runtime).is_absolute():
        print("GCC with AddressSanitizer is not installed", file=sys.stderr)
        return UNAVAILABLE
    folder = Path(tempfile.mkdtemp(prefix="nighttrain-fuzz-"))
    environment = os.environ | {
        "CC": f"gcc {SANITISERS}" + (" -DPORTABLE" if portable else ""),
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:malloc_fill_byte=127:max_malloc_fill_size=1000000",
        "PYTHONMALLOC": "malloc",  # puts guard zones around the file's bytes
    }
    command = [sys.executable, __file__, *sys.argv[1:], "--latest-input", str(folder / "input.jpg")]
    if subprocess.run(command, env=environment).returncode:
        print(f"the last input is in {folder / 'input.jpg'}", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--portable", action="store_true", help="fuzz the build that machines without AVX2 use")
    parser.add_argument("--latest-input", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.latest_input:
        fuzz(arguments.cases, arguments.seed, arguments.latest_input)
    else:
        sys.exit(run_sanitised(arguments.portable))


if __name__ == "__main__":
    main()
