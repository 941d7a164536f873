"""Text to tokens: the bytes of UTF-8, or by a Hugging Face `tokenizer.json`."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nighttrain.errors import InputError
from nighttrain.storage import Location, retry

END_TOKENS = ("<|end_of_text|>", "<|endoftext|>", "</s>", "<eos>", "[EOS]", "[SEP]")


class Tokenizer:
    name, size, end_token = "bytes", 257, 256
    sha256: str | None = None

    def __init__(self, file: Location | None) -> None:
        self._compiled: Any = None
        if file is None:
            return
        import tokenizers

        try:
            content = retry(file.read_bytes).decode("utf-8-sig")
        except (FileNotFoundError, UnicodeError) as error:
            raise InputError(f"data.tokenizer: {file} is not a tokenizer.json: {error}") from error
        try:
            self._compiled = tokenizers.Tokenizer.from_str(content).compile()
        except Exception as error:  # the library raises nothing narrower
            raise InputError(f"data.tokenizer: {file} is not a tokenizer.json: {error}") from error
        self.name, self.sha256 = file.name, hashlib.sha256(content.encode()).hexdigest()
        ids = self._compiled.get_vocab()
        after_last = max(ids.values(), default=0) + 1
        self.end_token = next((ids[token] for token in END_TOKENS if token in ids), after_last)
        self.size = max(after_last, self.end_token + 1)

    def encode(self, texts: list[str]) -> list[NDArray[Any]]:
        if self._compiled is None:
            return [np.frombuffer(text.encode(), np.uint8) for text in texts]
        # A file may ask to pad or to cut each text to one length.
        encoded = self._compiled.encode_batch(texts, add_special_tokens=False, padding=None, truncation=None)
        return [np.array(one.ids, np.uint32) for one in encoded]
