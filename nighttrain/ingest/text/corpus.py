"""Which files hold a run's text, and to which split each of their documents belongs."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Any, Self

from pydantic import BaseModel

from nighttrain.errors import InputError
from nighttrain.ingest.sources.listing import folder_of, is_file, joined, list_files, parent
from nighttrain.ingest.sources.names import (
    PARQUET_SUFFIXES,
    displayed,
    is_image,
    openable,
    some,
    split_in_name,
    storable,
)
from nighttrain.ingest.sources.sense import is_many
from nighttrain.ingest.sources.settings import DataSettings
from nighttrain.ingest.text.documents import JSON_SUFFIXES, PLAIN_SUFFIXES, Document, documents, format_of
from nighttrain.storage import Location

CORPUS_FILE = "corpus.json"
SAMPLE_FILES, SAMPLE_CHARACTERS = 16, 1 << 20
"""A check reads this much from the start of each of so many files of a split."""
LEAST_SAMPLE = 1000
"""In fewer lines, a bad one says little about the rest."""


class TextFile(BaseModel):
    name: str
    uri: str
    split: str
    bytes: int
    modified: str = ""


class Reading(BaseModel):
    """What was found in some files."""

    lines: int = 0
    bad_lines: int = 0
    problems: dict[str, str] = {}
    """Of the first bad lines, by file and number."""

    def readable(self, file: TextFile, found: Iterable[Document], most_named: int = 20) -> Iterator[Document]:
        for document in found:
            self.lines += document.lines
            if not document.problem:
                yield document
                continue
            self.bad_lines += 1
            if len(self.problems) < most_named:
                unit = "row" if format_of(file.name) in PARQUET_SUFFIXES else "line"
                self.problems[f"{file.name}, {unit} {document.line}"] = document.problem

    def add(self, other: "Reading") -> None:
        self.lines, self.bad_lines = self.lines + other.lines, self.bad_lines + other.bad_lines
        self.problems |= other.problems

    def describe(self, max_share: float) -> str:
        named = some(f"{place} ({problem})" for place, problem in self.problems.items())
        allowed = f"data.max_unreadable allows {max_share * 100:g}%"
        return f"{self.bad_lines:,} of {self.lines:,} lines cannot be read, and {allowed}: {named}" if named else "none"

    def require_readable(self, max_share: float, at_least: int = 0) -> None:
        if self.bad_lines > max_share * max(self.lines, at_least):
            raise InputError(self.describe(max_share))


class Corpus(BaseModel):
    path: str
    files: list[TextFile]
    endpoint: str | None = None
    column: str | None = None
    seed: int = 0
    held_below: float = 0
    """A training document whose `lot` is below this is held out. 0 if the text has a validation split."""
    generated: bool = False

    def location(self, file: TextFile) -> Location:
        return Location(uri=openable(file.uri), endpoint=self.endpoint)

    def documents(self, file: TextFile) -> Iterator[Document]:
        return documents(self.location(file), self.column)

    def lot(self, text: str) -> float:
        """By content, so that copies of a document stay on one side, and more text moves none of the old."""
        return int.from_bytes(hashlib.blake2b(f"{self.seed} {text}".encode(), digest_size=6).digest()) / 2**48

    def split_of(self, file: TextFile, document: Document) -> str:
        is_held = self.held_below and file.split == "train" and self.lot(document.text) < self.held_below
        return "val" if is_held else file.split

    def describe(self) -> dict[str, Any]:
        facts = [[file.name, file.split, file.bytes, file.modified] for file in self.files]
        return {
            "path": "generated" if self.generated else self.path,
            "files": len(self.files),
            "bytes": sum(file.bytes for file in self.files),
            "held_out": bool(self.held_below),
            "fingerprint": hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16],
        }

    def save(self, folder: Location) -> None:
        (folder / CORPUS_FILE).write_bytes(self.model_dump_json().encode())

    @classmethod
    def load(cls, folder: Location) -> Self:
        return cls.model_validate_json((folder / CORPUS_FILE).read_bytes())


def list_text(data: DataSettings) -> Corpus:
    assert data.text_path is not None
    root = Location(uri=data.text_path, endpoint=data.endpoint)
    stated = {} if data.text else data.stated_splits()
    places = {split: joined(root, own.path or ".") for split, own in stated.items()}
    files = [file for split, place in (places or {"": root}).items() for file in _files(place, split)]
    if len(files) == 1:
        files[0].split = "train"  # whatever it is called, there is nothing else
    return Corpus(path=root.uri, files=files, endpoint=data.endpoint, column=data.text_column, seed=data.seed)


def is_text(data: DataSettings) -> bool:
    """Whether `data.path`, which did not read as images, is a text and not a faulty set of images."""
    if data.path is None or data.model_fields_set & {"layout", "image_column", "label_column", "class_depth"}:
        return False
    data = data.model_copy(update={"text": None})
    try:
        corpus = list_text(data)
        texts = [document.text for document in islice(corpus.documents(corpus.files[0]), 20)]
        place = Location(uri=corpus.path, endpoint=data.endpoint)
        has_images = list_files(folder_of(place)).image_count
    except InputError:
        return False
    is_prose = any(
        len(text.split()) > 3 or len(text.encode()) > len(text) + 20 for text in texts
    )  # not labels or paths
    return is_prose and not has_images and not any(map(is_image, " ".join(texts).split()[:2]))


def _files(place: Location, split: str) -> list[TextFile]:
    if "*" not in place.name and "{" not in place.name and is_file(place):
        root, names = parent(place), [place.name]
    else:
        listing = list_files(place)
        root, names = listing.root, listing.with_suffix(listing.others)
    found = [name for name in names if format_of(name) in {*JSON_SUFFIXES, *PARQUET_SUFFIXES, *PLAIN_SUFFIXES}]
    # A lone .json beside other text describes it. Compressed or numbered ones are how JSONL is often published.
    found = [name for name in found if not name.lower().endswith(".json")] or found
    if not found:
        raise InputError(
            f"{place} holds no text{f', only {some(names)}' if names else ''}. Text is read from .txt, .md, .jsonl "
            "and .parquet files, which may also end in .gz, .zst or .bz2."
        )

    def described(name: str) -> TextFile:
        file = root / name
        try:
            info = file.filesystem.get_file_info(file.path)
        except (OSError, UnicodeError) as error:
            raise InputError(f"{displayed(file.uri)} cannot be read: {error}") from error
        its_split, modified = split or split_in_name(name) or "train", str(info.mtime_ns)
        return TextFile(
            name=displayed(name), uri=storable(file.uri), split=its_split, bytes=info.size or 0, modified=modified
        )

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(described, found))


def checked(corpus: Corpus, data: DataSettings) -> Corpus:
    """Without its test split, and with a validation split. A sample shows most faults before there is a cluster."""
    corpus = corpus.model_copy(update={"files": [file for file in corpus.files if file.split != "test"]})
    reading = Reading()
    (train, is_all), (val, is_all_val) = (_sample(corpus, split, reading) for split in ("train", "val"))
    reading.require_readable(data.max_unreadable, at_least=0 if is_all and is_all_val else 10 * LEAST_SAMPLE)
    if not train:
        raise InputError(f"{corpus.path} has no text to train on. Its files are empty, or named for another split.")
    if val and is_many(shared := len(train & val), len(val)):
        raise InputError(
            f"In {corpus.path}, {shared:,} of {len(val):,} validation documents are in the train split too. "
            "Remove them from one split."
        )
    if val:
        return corpus
    held_below = data.holdout
    if is_all:  # by chance, a few documents may all fall on one side
        if len(train) < 2:
            raise InputError(f"{corpus.path} is too short to hold a part of it out. Add text, or a file val.txt.")
        lots = sorted(train)
        held_below = min(max(held_below, (lots[0] + lots[1]) / 2), lots[-1])
    return corpus.model_copy(update={"held_below": held_below})


def _sample(corpus: Corpus, split: str, reading: Reading) -> tuple[set[float], bool]:
    """The lots of some documents, and whether those are all."""
    files = [file for file in corpus.files if file.split == split]
    lots, is_all = set(), len(files) <= SAMPLE_FILES
    for file in files[:: -(-len(files) // SAMPLE_FILES) or 1]:
        size, bad_before = 0, reading.bad_lines
        with closing(corpus.documents(file)) as found:  # type: ignore[type-var]
            for document in found:
                lots |= {corpus.lot(one.text) for one in reading.readable(file, [document])}
                size += len(document.text)
                if size > SAMPLE_CHARACTERS or reading.bad_lines - bad_before > LEAST_SAMPLE:
                    is_all = False
                    break
    return lots, is_all
