"""The named sizes of the language model. The checks before a run read them, so this imports no torch."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Architecture:
    """In the words of Hugging Face's LlamaConfig."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    vocab_size: int = 0
    rope_theta: float = 500_000.0
    rms_norm_eps: float = 1e-5

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def parameters(self) -> int:
        attention = 2 * self.head_dim * (self.num_attention_heads + self.num_key_value_heads)
        layer = attention + 3 * self.intermediate_size + 2
        return self.hidden_size * (self.num_hidden_layers * layer + 2 * self.vocab_size + 1)

    def flops_per_token(self, sequence_length: int) -> int:
        """Forward and backward, as the PaLM paper and torchtitan count them: without what is computed again."""
        multiplied = self.parameters - self.vocab_size * self.hidden_size  # an embedding is only looked up
        return 6 * multiplied + 12 * self.num_hidden_layers * self.hidden_size * sequence_length

    def config(self) -> dict[str, Any]:
        return {"model_type": "llama", **asdict(self), "tie_word_embeddings": False}


SIZES = {
    "small": Architecture(64, 192, 2, 4, 2),
    "125m": Architecture(768, 3584, 12, 12, 4),
    "1b": Architecture(2048, 8192, 16, 32, 8),
    "3b": Architecture(3072, 8192, 28, 24, 8),
    "8b": Architecture(4096, 14336, 32, 32, 8),
}
"""The last three have the layers of Llama 3. The vocabulary is the tokenizer's."""
LM_GPU_MODEL = "125m"
LM_DEFAULTS = {"small": (16, 1e-2), "125m": (4, 6e-4), "1b": (1, 4e-4), "3b": (1, 3e-4), "8b": (1, 3e-4)}
"""For each size, the batch and the learning rate."""
