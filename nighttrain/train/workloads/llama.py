"""A Llama-style decoder. Its weights have the names and the layout of Hugging Face's LlamaForCausalLM."""

import torch
from torch import Tensor, nn

from nighttrain.train.architectures import Architecture


class Attention(nn.Module):
    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.head_dim, self.groups = size.head_dim, size.num_attention_heads // size.num_key_value_heads
        self.q_proj = nn.Linear(size.hidden_size, size.hidden_size, bias=False)
        self.k_proj = nn.Linear(size.hidden_size, size.hidden_size // self.groups, bias=False)
        self.v_proj = nn.Linear(size.hidden_size, size.hidden_size // self.groups, bias=False)
        self.o_proj = nn.Linear(size.hidden_size, size.hidden_size, bias=False)

    def forward(self, hidden: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        query, key, value = (
            project(hidden).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        # With `enable_gqa`, a GPU without flash attention would fall back to memory that is quadratic in the length.
        key, value = (one.repeat_interleave(self.groups, dim=1) for one in (_rotate(key, cos, sin), value))
        attended = nn.functional.scaled_dot_product_attention(_rotate(query, cos, sin), key, value, is_causal=True)
        output: Tensor = self.o_proj(attended.transpose(1, 2).flatten(2))
        return output


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    cos, sin = cos.to(heads.dtype), sin.to(heads.dtype)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class FeedForward(nn.Module):
    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(size.hidden_size, size.intermediate_size, bias=False)
        self.up_proj = nn.Linear(size.hidden_size, size.intermediate_size, bias=False)
        self.down_proj = nn.Linear(size.intermediate_size, size.hidden_size, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        output: Tensor = self.down_proj(nn.functional.silu(self.gate_proj(hidden)) * self.up_proj(hidden))
        return output


class Layer(nn.Module):
    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(size.hidden_size, size.rms_norm_eps)
        self.self_attn = Attention(size)
        self.post_attention_layernorm = nn.RMSNorm(size.hidden_size, size.rms_norm_eps)
        self.mlp = FeedForward(size)

    def forward(self, hidden: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        hidden = hidden + self.self_attn(self.input_layernorm(hidden), cos, sin)
        output: Tensor = hidden + self.mlp(self.post_attention_layernorm(hidden))
        return output


class Decoder(nn.Module):
    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.size = size
        self.embed_tokens = nn.Embedding(size.vocab_size, size.hidden_size)
        self.layers = nn.ModuleList(Layer(size) for _ in range(size.num_hidden_layers))
        self.norm = nn.RMSNorm(size.hidden_size, size.rms_norm_eps)

    def forward(self, tokens: Tensor) -> Tensor:
        exponents = torch.arange(0, self.size.head_dim, 2, device=tokens.device) / self.size.head_dim
        angles = torch.arange(tokens.shape[1], device=tokens.device)[:, None] * self.size.rope_theta**-exponents
        hidden, cos, sin = self.embed_tokens(tokens), angles.cos(), angles.sin()
        for layer in self.layers:
            hidden = layer(hidden, cos, sin)
        output: Tensor = self.norm(hidden)
        return output


class Llama(nn.Module):
    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.model = Decoder(size)
        self.lm_head = nn.Linear(size.hidden_size, size.vocab_size, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.lm_head(self.model(tokens))
        return logits
