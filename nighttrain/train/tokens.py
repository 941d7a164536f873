"""The run's text as tokens. The first stage that needs them has the cluster pack them."""

import hashlib
from typing import Self

import ray
from pydantic import BaseModel

from nighttrain.cluster.spec import StageContext
from nighttrain.errors import InputError
from nighttrain.ingest.sources import DataSettings
from nighttrain.ingest.text.corpus import Corpus, TextFile
from nighttrain.ingest.text.packing import Packed, pack, tasks
from nighttrain.ingest.text.rows import TokenRows
from nighttrain.ingest.text.tokenizer import Tokenizer
from nighttrain.progress import Progress
from nighttrain.storage import Location, retry
from nighttrain.train.checkpoints.manifest import Vocabulary

TOKENS_FILE = "tokens.json"
HEARTBEAT_S = 5


class Tokens(BaseModel):
    folder: Location
    vocabulary: Vocabulary
    length: int
    packed: Packed

    @classmethod
    def load(cls, folder: Location) -> Self:
        return cls.model_validate_json(retry((folder / TOKENS_FILE).read_bytes))

    @classmethod
    def prepare(cls, context: StageContext, data: DataSettings, length: int, selector: dict[str, str]) -> Self:
        """Packs on the nodes of `selector`, unless this attempt has done so."""
        folder = context.data_folder
        if retry((folder / TOKENS_FILE).exists):
            return cls.load(folder)
        corpus, tokenizer = Corpus.load(folder), Tokenizer(data.tokenizer_file)
        task, shared = _pack.options(label_selector=selector or None), ray.put(corpus.model_copy(update={"files": []}))
        pending = parts = [
            task.remote(shared, files, data, length, folder / str(number)) for number, files in enumerate(tasks(corpus))
        ]
        while pending:
            Progress(text=f"packing the text: {len(parts) - len(pending):,} of {len(parts):,} parts").emit()
            done, pending = ray.wait(pending, num_returns=len(pending), timeout=HEARTBEAT_S)
            ray.get(done)  # a part that has failed need not wait for the others
        packed = Packed()
        for part in ray.get(parts):
            packed.add(part)
        packed.reading.require_readable(data.max_unreadable)
        if not packed.tokens("train"):
            raise InputError(f"{corpus.path} does not fill one row of {length:,} tokens. Lower train.sequence_length.")
        if not packed.tokens("val"):
            raise InputError(f"None of {corpus.path} was held out for validation. Raise data.holdout.")
        vocabulary = Vocabulary.model_validate(tokenizer, from_attributes=True)
        tokens = cls(folder=folder, vocabulary=vocabulary, length=length, packed=packed)
        retry(lambda: (folder / TOKENS_FILE).write_bytes(tokens.model_dump_json().encode()))
        return tokens

    @property
    def fingerprint(self) -> str:
        digests = [f"{split} {shard.sha256}" for split, shards in self.packed.shards.items() for shard in shards]
        return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16]

    def rows(self, split: str) -> TokenRows:
        return TokenRows(self.folder, self.packed.shards[split], self.length, self.vocabulary.size)


@ray.remote(num_cpus=1)
def _pack(corpus: Corpus, files: list[TextFile], data: DataSettings, length: int, prefix: Location) -> Packed:
    return pack(corpus, files, Tokenizer(data.tokenizer_file), length, prefix)
