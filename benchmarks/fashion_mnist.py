"""Runs the whole nightly on Fashion-MNIST, which the built-in small model should learn to 85%.

    python -m benchmarks.fashion_mnist [FOLDER]

FOLDER holds the four IDX files. The default is where Debian's dataset-fashion-mnist puts them.
"""

import argparse
import gzip
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from nighttrain.record import RunRecord

TARGET = 0.85


def png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def convert(folder: Path, prefix: str, file: Path) -> None:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    images = [png(pixels) for pixels in read("images-idx3", 16).reshape(-1, 28, 28)]
    pq.write_table(pa.table({"image": images, "label": read("labels-idx1", 8)}), file, row_group_size=5000)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("/usr/share/datasets/fashion-mnist"))
    folder = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as data:
        convert(folder, "train", Path(data, "train.parquet"))
        convert(folder, "t10k", Path(data, "test.parquet"))
        settings = [f"data.path={data}", "train.epochs=2", "train.batch_size=64"]
        command = [
            sys.executable,
            "-m",
            "nighttrain",
            "run",
            "nightly",
            "--json",
            *(f"--set={one}" for one in settings),
        ]
        record = RunRecord.model_validate_json(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    accuracy = record.stage("validate").metric("validation.accuracy").value
    print(f"accuracy {accuracy:.1%}, target {TARGET:.0%}")
    return accuracy < TARGET


if __name__ == "__main__":
    sys.exit(main())
