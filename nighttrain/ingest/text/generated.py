"""The default text: sentences of made-up words, with spelling and grammar to learn, and chance that cannot be."""

import io
import json
import random

import pyarrow as pa

from nighttrain.ingest.text.corpus import Corpus, TextFile
from nighttrain.storage import Location

_VERSION = 1  # part of the folder's name: raise it whenever the text changes
WORDS = 200
VALIDATION_BYTES = 1 << 16


def generate(size: int, seed: int, root: Location) -> Corpus:
    """About `size` bytes to train on, in a folder under `root` that is written on first use."""
    folder, files = root / f"text-v{_VERSION}-bytes{size}-seed{seed}", []
    for split, its_size in {"train": size, "val": max(VALIDATION_BYTES, size // 100)}.items():
        file = folder / f"{split}.jsonl.zst"
        if not file.exists():
            file.write_bytes(pa.compress(_documents(its_size, seed, split), "zstd", asbytes=True))
        files.append(TextFile(name=file.name, uri=file.uri, split=split, bytes=its_size, modified=folder.name))
    return Corpus(path=folder.uri, files=files, endpoint=root.endpoint, generated=True)


def _documents(size: int, seed: int, split: str) -> bytes:
    language, chance = random.Random(seed), random.Random(f"{seed} {split}")
    syllables = [consonant + vowel for consonant in "bdfgklmnprstv" for vowel in "aeiou"]
    words = ["".join(language.choices(syllables, k=language.randint(1, 3))) for _ in range(WORDS)]
    followers = {word: language.sample(words, 4) for word in words}

    def sentence() -> str:
        said = [chance.choice(words)]
        while len(said) < 4 or chance.random() < 0.8:
            said.append(chance.choice(followers[said[-1]]))
        return " ".join(said).capitalize() + "."

    # A large text draws on a stock of sentences, since each takes Python microseconds.
    sentences, text = [sentence() for _ in range(min(size // 10, 100_000))], io.BytesIO()
    while text.tell() < size:
        document = " ".join(chance.choices(sentences, k=chance.randint(3, 30)))
        text.write(json.dumps({"text": document}).encode() + b"\n")
    return text.getvalue()
