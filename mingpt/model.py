"""A GPT decoder, with GPT-2's names for its parts. B is the batch, T the length and C the width."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mingpt import cache
from mingpt.cache import Cache
from mingpt.dropout import Dropout
from mingpt.positions import rotate, sinusoidal


class CausalSelfAttention(nn.Module):
    """Written out rather than fused: that suits short sequences, and works under `torch.vmap`."""

    def __init__(self, width: int, heads: int, dropout: float, rotary: bool = False) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"width ({width}) must be a multiple of heads ({heads})")
        if rotary and width // heads % 2:
            raise ValueError(f"rotary positions turn pairs, so width / heads must be even, not {width // heads}")
        self.heads, self.rotary = heads, rotary
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)
        self.softmax = nn.Softmax(dim=-1)  # a module, so that a hook can read the weights
        self.attn_dropout = Dropout(dropout)

    def forward(self, x: Tensor, last: int, past: Cache | None = None) -> Tensor:
        """(B, T, C) -> (B, last, C): only the last positions ask a query. `past` is read, and gains these positions."""
        length, width = cache.length(past) + x.shape[1], x.shape[2]
        w_q, w_kv = self.c_attn.weight.split([width, 2 * width])
        b_q, b_kv = self.c_attn.bias.split([width, 2 * width])
        q = F.linear(x[:, -last:], w_q, b_q)
        k, v = F.linear(x, w_kv, b_kv).chunk(2, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (q, k, v))
        if self.rotary:
            q, k = rotate(q, length), rotate(k, length)
        if past is not None:
            cache.append(past, k, v)

        future = torch.full((last, length), -torch.inf, device=x.device).triu(length - last + 1)
        scores = cache.scores(q, past) if past else q @ k.transpose(-2, -1)  # (B, heads, last, T)
        weights = self.attn_dropout(self.softmax(scores * q.shape[-1] ** -0.5 + future)).to(v.dtype)
        mixed = cache.mix(weights, past) if past else weights @ v
        return self.c_proj(mixed.transpose(1, 2).flatten(2))


class MLP(nn.Module):
    def __init__(self, width: int, inner: int, gelu: str = "erf") -> None:
        super().__init__()
        self.approximate = "tanh" if gelu == "tanh" else "none"
        self.c_fc = nn.Linear(width, inner)
        self.c_proj = nn.Linear(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate=self.approximate))


class Block(nn.Module):
    """A pre-norm block. `attn` is any causal mixer called as `attn(x, last)`, or with a cache as well."""

    def __init__(self, attn: nn.Module, width: int, mlp: int, dropout: float, gelu: str = "erf") -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.attn = attn
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = MLP(width, mlp, gelu)
        self.resid_dropout = Dropout(dropout)

    def forward(self, x: Tensor, last: int, *past: Cache) -> Tensor:
        x = x[:, -last:] + self.resid_dropout(self.attn(self.ln_1(x), last, *past))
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
        positions: Literal["learned", "sinusoidal", "rotary", "none"] = "learned",
        position_std: float = 0.0,
        gelu: Literal["erf", "tanh"] = "erf",
        tied: bool = False,
    ) -> None:
        super().__init__()
        self.positions = positions
        self.max_length = max_length if positions == "learned" else None
        self.context = max_length  # computed positions go further, but were not trained to
        self.wte = nn.Embedding(vocab_size, width)
        if positions == "learned":
            self.wpe = nn.Parameter(torch.zeros(max_length, width))
        self.drop = Dropout(dropout)
        mixers = (CausalSelfAttention(width, heads, dropout, positions == "rotary") for _ in range(layers))
        self.h = nn.ModuleList(Block(attn, width, mlp or 4 * width, dropout, gelu) for attn in mixers)
        self.ln_f = nn.LayerNorm(width)
        self.lm_head = None if tied else nn.Linear(width, vocab_size, bias=False)

        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)
        if positions == "learned" and position_std:
            nn.init.normal_(self.wpe, std=position_std)

    def embed(self, tokens: Tensor, start: int = 0) -> Tensor:
        """(B, T) -> (B, T, C), for the positions from `start` on."""
        x, length = self.wte(tokens), start + tokens.shape[1]
        if self.max_length and length > self.max_length:
            raise ValueError(f"this decoder has learned {self.max_length} positions, not {length}")
        if self.positions == "learned":
            x = x + self.wpe[start:length]
        elif self.positions == "sinusoidal":
            x = sinusoidal(x, start)
        return self.drop(x)

    def states(self, x: Tensor, last: int | None = None) -> Tensor:
        """(B, T, C) -> (B, T, C), or (B, last, C): nothing reads the top block's other positions."""
        length = x.shape[1]
        *lower, top = self.h
        for block in lower:
            x = block(x, length)
        return self.ln_f(top(x, min(last or length, length)))

    def head(self, states: Tensor) -> Tensor:
        return self.lm_head(states) if self.lm_head else F.linear(states, self.wte.weight)

    def forward(self, tokens: Tensor, last: int | None = None) -> Tensor:
        """(B, T) -> logits (B, T, vocabulary), or those of the last positions only."""
        return self.head(self.states(self.embed(tokens), last))

    def step(
        self, tokens: Tensor, state: list[Cache] | None = None, last: int | None = None
    ) -> tuple[Tensor, list[Cache]]:
        """Reads more tokens after those in `state`. Returns their logits, or the last few, and the new state."""
        after = [list(past) for past in state or [[]] * len(self.h)]
        x = self.embed(tokens, cache.length(after[0]))
        for block, past in zip(self.h, after, strict=True):
            x = block(x, (block is self.h[-1] and last) or x.shape[1], past)
        return self.head(self.ln_f(x)), after
