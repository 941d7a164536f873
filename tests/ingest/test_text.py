import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nighttrain.errors import CheckError, InputError
from nighttrain.ingest.sources import DataSettings
from nighttrain.ingest.text import packing
from nighttrain.ingest.text.corpus import checked, list_text
from nighttrain.ingest.text.rows import TokenRows
from nighttrain.ingest.text.tokenizer import Tokenizer
from nighttrain.storage import Location
from tests.support.commands import nighttrain

TEXTS = [f"Café no. {number}: {'très ' * (number % 7)}bon 😀" for number in range(200)]
JSONL = "".join(json.dumps({"id": f"d{n}", "text": text}, ensure_ascii=False) + "\n" for n, text in enumerate(TEXTS))
BOOK = "".join(f"{text}\n{text * 3}\n\n" for text in TEXTS)
END, LENGTH = 256, 32


def corpus_of(path, **settings):
    data = DataSettings(path=str(path), **settings)
    return checked(list_text(data), data)


def packed_rows(corpus, folder, tokenizer=None):
    tokenizer, folder = tokenizer or Tokenizer(None), Location(uri=str(folder))
    packed = packing.pack(corpus, corpus.files, tokenizer, LENGTH, folder / "0")
    return packed, {split: TokenRows(folder, shards, LENGTH, tokenizer.size) for split, shards in packed.shards.items()}


def targets_of(rows):
    return np.concatenate([rows[row][1] for row in range(len(rows))])


def documents_in(targets):
    pieces = np.split(targets, np.flatnonzero(targets == END) + 1)
    return [bytes(piece[:-1].tolist()).decode() for piece in pieces if len(piece) and piece[-1] == END]


def parquet(table):
    pq.write_table(pa.table(table), buffer := pa.BufferOutputStream())
    return buffer.getvalue().to_pybytes()


def read(file):
    corpus = list_text(DataSettings(path=str(file)))
    return [one.text or one.problem for one in corpus.documents(corpus.files[0])]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL.encode("utf-8-sig")),
        ("a.jsonl", JSONL.replace("\n", "\r\n\r\n").rstrip().encode("utf-16")),
        ("a.json.gz", gzip.compress(JSONL.encode())),
        ("A.JSONL.zst", pa.compress(JSONL.encode(), "zstd", asbytes=True)),
        ("a.parquet", parquet({"url": TEXTS[::-1], "Content": TEXTS})),
        ("a.parquet", parquet({"number": range(200), "story": pa.array(TEXTS).dictionary_encode()})),
    ],
    ids=range(6),
)
def test_each_format_gives_the_same_documents(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == read(tmp_path) == TEXTS


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_a_plain_file_is_cut_into_passages_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "book.txt").write_bytes(BOOK.replace("\n", line_end).encode(encoding))
    passages = read(tmp_path)
    assert ("".join(passages), len(passages) > 10) == (BOOK, True)


def test_every_token_is_a_target_once_or_left_over(tmp_path, place, monkeypatch):
    monkeypatch.setattr(packing, "SHARD_TOKENS", 200)
    monkeypatch.setattr(packing, "CHARACTERS_AT_ONCE", 500)
    (place / "all.jsonl").write_bytes(JSONL.encode())
    packed, rows = packed_rows(corpus_of(place.uri, endpoint=place.endpoint), tmp_path / "tokens")

    held_out, trained = documents_in(targets_of(rows["val"])), documents_in(targets_of(rows["train"]))
    others = [text for text in TEXTS if text not in held_out]
    assert (10 < len(held_out) < 30, trained) == (True, others[: len(trained)])
    assert len(rows["train"]) * LENGTH + packed.left_over == sum(len(text.encode()) + 1 for text in others)
    assert (targets_of(rows["val"]) >= 0).sum() == sum(len(text.encode()) + 1 for text in held_out)
    inputs = np.concatenate([rows["train"][row][0] for row in range(len(rows["train"]))])
    assert inputs.tolist() == [END, *targets_of(rows["train"])[:-1]]

    in_turn = [rows["train"][row][1].tolist() for row in range(len(rows["train"]))]
    order = rows["train"].order(np.random.default_rng(0))
    assert (sorted(order) == [*range(len(in_turn))], sorted(order) == list(order)) == (True, False)
    assert [rows["train"][row][1].tolist() for row in order] == [in_turn[row] for row in order]


def test_a_book_has_end_tokens_only_where_a_passage_was_held_out(tmp_path):
    (tmp_path / "train.txt").write_text(BOOK)
    (tmp_path / "valid.txt").write_text("Something else.\n")
    (tmp_path / "test.txt").write_text("Never read.\n")
    (tmp_path / "README.md").write_text("Nor this.\n")
    _, rows = packed_rows(corpus_of(tmp_path), tmp_path / ".tokens")
    assert END not in targets_of(rows["train"])[:-1]
    assert documents_in(targets_of(rows["val"])) == ["Something else.\n"]

    (tmp_path / ".tokens/0-val-0.tokens").write_bytes(b"\0" * 36)
    with pytest.raises(CheckError, match="is damaged"):
        TokenRows(rows["val"]._folder, rows["val"]._shards, LENGTH, 257)[0]


def test_a_tokenizer_file_neither_cuts_nor_pads(tmp_path):
    vocabulary = {"[UNK]": 0, "a": 1, "b": 2, "</s>": 70_000}
    content = {
        "version": "1.0",
        "truncation": {"max_length": 2, "stride": 0, "strategy": "LongestFirst", "direction": "Right"},
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    (tmp_path / "train.txt").write_text("a b c " * 20)
    (tmp_path / "val.txt").write_text("b b a")
    tokenizer = Tokenizer(Location(uri=str(tmp_path / "tokenizer.json")))
    _, rows = packed_rows(corpus_of(tmp_path), tmp_path / ".tokens", tokenizer)
    assert (tokenizer.size, rows["val"][0][1][:5].tolist()) == (70_001, [2, 2, 1, 70_000, -100])
    with pytest.raises(InputError, match=r"val\.txt is not a tokenizer\.json"):
        Tokenizer(Location(uri=str(tmp_path / "val.txt")))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.jsonl": '{"text": "a"}\n{"text": "b\n[1]\n'}, r"2 of 3 lines .*a.jsonl, line 2 \(not JSON.*line 3"),
        ({"a.txt": BOOK.encode("cp1252", "ignore")}, r"a.txt, line 1 \(not UTF-8"),
        ({"a.jsonl": '{"id": "1"}\n{"id": "2", "text": "a"}'}, r"line 1 \(no text in the column text"),
        ({"a.json": '[\n{"text": "a"}\n]'}, "not a JSON object, as each line has to be"),
        ({"a.parquet": parquet({"text": ["a", None]})}, r"a.parquet, row 2 \(no text"),
        ({"a.jsonl": '{"question": "a", "answer": "b"}'}, "question, answer. Name one in data.text_column"),
        ({"a.jsonl.gz": gzip.compress(JSONL.encode())[:-40]}, r"a.jsonl.gz cannot be read"),
        ({"a.parquet": b"PAR1"}, r"a.parquet cannot be read"),
        ({"train.jsonl": JSONL, "val.jsonl": JSONL}, "200 of 200 validation documents are in the train split"),
        ({"val.txt": "a", "test.txt": "b"}, "no text to train on"),
        ({"a.txt": "Short."}, "too short to hold a part of it out"),
        ({"a.docx": "a"}, "holds no text, only a.docx"),
    ],
)
def test_bad_text_is_refused_with_its_cause(tmp_path, files, cause):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=cause):
        corpus_of(tmp_path)


def test_two_documents_are_enough_for_both_splits(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "one"}\n{"text": "two"}\n')
    for seed in range(10):
        corpus = corpus_of(tmp_path, seed=seed)
        assert {corpus.split_of(corpus.files[0], one) for one in corpus.documents(corpus.files[0])} == {"train", "val"}


def test_data_show_counts_the_text_and_names_a_bad_line(tmp_path):
    (tmp_path / "all.jsonl").write_text(JSONL + "{oops\n")
    shown = json.loads(nighttrain("data", "show", tmp_path, "--json").stdout)
    assert sum(split["tokens"] for split in shown["splits"].values()) == sum(len(text.encode()) for text in TEXTS)
    assert (list(shown["splits"]), list(shown["reasons"])) == (["train", "val"], ["all.jsonl, line 201"])
