"""A GPT decoder, with GPT-2's names for its parts. B is the batch, T the length and C the width."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mingpt.dropout import Dropout


class CausalSelfAttention(nn.Module):
    """Written out rather than fused: that suits short sequences, and works under `torch.vmap`."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"width ({width}) must be a multiple of heads ({heads})")
        self.heads = heads
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)
        self.attn_dropout = Dropout(dropout)

    def forward(self, x: Tensor, last: int) -> Tensor:
        """(B, T, C) -> (B, last, C): only the last positions ask a query."""
        _, length, width = x.shape
        w_q, w_kv = self.c_attn.weight.split([width, 2 * width])
        b_q, b_kv = self.c_attn.bias.split([width, 2 * width])
        q = F.linear(x[:, -last:], w_q, b_q)
        k, v = F.linear(x, w_kv, b_kv).chunk(2, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (q, k, v))

        future = torch.full((last, length), -torch.inf, device=x.device).triu(length - last + 1)
        scores = q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5 + future  # (B, heads, last, T)
        mixed = self.attn_dropout(scores.softmax(-1)).to(v.dtype) @ v
        return self.c_proj(mixed.transpose(1, 2).flatten(2))


class MLP(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.c_fc = nn.Linear(width, inner)
        self.c_proj = nn.Linear(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(F.gelu(self.c_fc(x)))


class Block(nn.Module):
    """A pre-norm block. `attn` is any causal mixer called as `attn(x, last)`."""

    def __init__(self, attn: nn.Module, width: int, mlp: int, dropout: float) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.attn = attn
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = MLP(width, mlp)
        self.resid_dropout = Dropout(dropout)

    def forward(self, x: Tensor, last: int) -> Tensor:
        x = x[:, -last:] + self.resid_dropout(self.attn(self.ln_1(x), last))
        return x + self.resid_dropout(self.mlp(self.ln_2(x)))


class GPT(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        max_length: int,
        layers: int = 2,
        width: int = 128,
        heads: int = 4,
        mlp: int | None = None,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.max_length = max_length
        self.wte = nn.Embedding(vocab_size, width)
        self.wpe = nn.Parameter(torch.zeros(max_length, width))
        self.drop = Dropout(dropout)
        self.h = nn.ModuleList(
            Block(CausalSelfAttention(width, heads, dropout), width, mlp or 4 * width, dropout) for _ in range(layers)
        )
        self.ln_f = nn.LayerNorm(width)
        self.lm_head = nn.Linear(width, vocab_size, bias=False)

        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def embed(self, tokens: Tensor) -> Tensor:
        """(B, T) -> (B, T, C)"""
        length = tokens.shape[1]
        if length > self.max_length:
            raise ValueError(f"this decoder reads at most {self.max_length} tokens, not {length}")
        return self.drop(self.wte(tokens) + self.wpe[:length])

    def states(self, x: Tensor, last: int | None = None) -> Tensor:
        """(B, T, C) -> (B, T, C), or (B, last, C): nothing reads the top block's other positions."""
        length = x.shape[1]
        *lower, top = self.h
        for block in lower:
            x = block(x, length)
        return self.ln_f(top(x, min(last or length, length)))

    def head(self, states: Tensor) -> Tensor:
        return self.lm_head(states)

    def forward(self, tokens: Tensor, last: int | None = None) -> Tensor:
        """(B, T) -> logits (B, T, vocabulary), or those of the last positions only."""
        return self.head(self.states(self.embed(tokens), last))
