"""Reads all of a text, for a person who wants to know what a run would find."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any

from nighttrain.errors import InputError
from nighttrain.ingest.sources import DataSettings
from nighttrain.ingest.text.corpus import Corpus, Reading, TextFile, checked
from nighttrain.ingest.text.tokenizer import Tokenizer

MOST_NAMED = 1000


def survey(corpus: Corpus, data: DataSettings, files: Iterable[TextFile]) -> dict[str, Any]:
    """`files` are the corpus's, as a progress bar passes them on."""
    tokenizer, reading, notes = Tokenizer(data.tokenizer_file), Reading(), []
    try:
        corpus = checked(corpus, data.model_copy(update={"max_unreadable": 1}))
    except InputError as error:
        notes.append(str(error))
    splits: dict[str, Counter[str]] = defaultdict(Counter)
    for file in files:
        found = reading.readable(file, corpus.documents(file), MOST_NAMED)
        while documents := list(islice(found, 256)):
            for document, tokens in zip(documents, tokenizer.encode([one.text for one in documents]), strict=True):
                splits[corpus.split_of(file, document)].update(documents=1, tokens=len(tokens))
    if corpus.held_below:
        notes.append("With no validation split, val is held out of train.")
    if reading.bad_lines > data.max_unreadable * reading.lines:
        notes.append(f"A run would fail: {reading.describe(data.max_unreadable).partition(':')[0]}.")
    return {
        "path": corpus.path,
        "layout": "text",
        "tokenizer": tokenizer.name,
        "splits": dict(sorted(splits.items())),
        "lines": reading.lines,
        "bad_lines": reading.bad_lines,
        "reasons": reading.problems,
        "notes": notes,
    }
