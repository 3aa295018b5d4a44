"""Softmax attention, over the whole past or a window of it. B is the batch, T the length and C the width."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mingpt import cache, fused
from mingpt.cache import Cache
from mingpt.dropout import Dropout
from mingpt.mixing import tail
from mingpt.parts import initialise
from mingpt.positions import rotate

CHUNK = 64  # positions that a window's queries are taken in, at the least
CPU_WEIGHTS = 2**19  # attention weights that a CPU forms at once


class Attention(nn.Module):
    """With fewer `kv_heads` than `heads`, each group of neighbouring heads shares its keys and values."""

    window: int | None = None

    def __init__(
        self,
        width: int,
        heads: int = 4,
        dropout: float = 0.0,
        rotary: bool = False,
        kv_heads: int | None = None,
        rope_base: float = 10_000.0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        kv_heads = kv_heads or heads
        if width % heads:
            raise ValueError(f"width ({width}) must be a multiple of heads ({heads})")
        if heads % kv_heads:
            raise ValueError(f"heads ({heads}) must be a multiple of kv_heads ({kv_heads})")
        if rotary and width // heads % 2:
            raise ValueError(f"rotary positions turn pairs, so width / heads must be even, not {width // heads}")
        self.heads, self.kv_heads, self.head_size = heads, kv_heads, width // heads
        self.rotary, self.rope_base = rotary, rope_base
        self.c_attn = nn.Linear(width, width + 2 * kv_heads * self.head_size, bias)  # queries, keys, values
        self.c_proj = nn.Linear(width, width, bias)
        self.softmax = nn.Softmax(dim=-1)  # a module, so that a hook can read the weights
        self.attn_dropout = Dropout(dropout)

    def initialise(self) -> None:
        """GPT-2's initial weights. The decoder asks for them among its own draws, whose order a seed depends on."""
        initialise(self.c_attn)
        initialise(self.c_proj)

    def forward(self, x: Tensor, last: int | None = None, past: Cache | None = None) -> Tensor:
        """(B, T, C) -> (B, last, C): only the last positions ask a query. `past` is read, and gains these positions."""
        last = last or x.shape[1]
        if past is None and self.has_few_queries(x, last):
            return self.attend_to_inputs(x, last)
        past = [] if past is None else past
        q, k, v = self.project(x, last, cache.length(past))
        cache.append(past, k, v)
        return self.attend(q, past)

    def step(self, x: Tensor, state: Cache | None = None, last: int | None = None) -> tuple[Tensor, Cache]:
        past = list(state or ())
        return self(x, last, past), past

    def project(self, x: Tensor, last: int, start: int) -> tuple[Tensor, Tensor, Tensor]:
        """Queries (B, heads, last, head_size), and keys and values (B, kv_heads, T, head_size)."""
        _, length, width = x.shape
        shared = self.kv_heads * self.head_size
        if last < length and type(self.c_attn) is nn.Linear:  # any other layer may do more than its weights say
            weights = self.c_attn.weight.split([width, 2 * shared])
            biases = (None, None) if self.c_attn.bias is None else self.c_attn.bias.split([width, 2 * shared])
            q = F.linear(x[:, -last:].contiguous(), weights[0], biases[0])  # else vmap copies the weights for each row
            q, (k, v) = self.by_head(q), self.by_head(F.linear(x, weights[1], biases[1])).chunk(2, dim=2)
        else:
            q, k, v = self.by_head(self.c_attn(x)).split([self.heads, self.kv_heads, self.kv_heads], dim=2)
        q, k, v = (part.transpose(1, 2) for part in (tail(q, last), k, v))
        if self.rotary:
            q, k = rotate(q, start + length, self.rope_base), rotate(k, start + length, self.rope_base)
        return q, k, v

    def attend(self, q: Tensor, past: Cache) -> Tensor:
        """The queries of the last positions in `past` -> (B, last, C)."""
        dropout = self.attn_dropout.rate if self.training else 0.0
        if not self.is_watched() and self.window is None and fused.is_faster(q, past, dropout):
            mixed = fused.attend(q, *past[0], dropout)
        else:
            parts = [cache.mix(self.weigh(cache.scores(own, seen)), seen) for own, seen in self.in_parts(q, past)]
            mixed = torch.cat(parts) if len(parts) > 1 else parts[0]
        return self.c_proj(mixed.transpose(1, 2).flatten(2))

    def in_parts(self, q: Tensor, past: Cache) -> list[tuple[Tensor, Cache]]:
        """A CPU takes a few rows of a long batch at a time, so that their weights stay in its cache."""
        rows = max(1, CPU_WEIGHTS // (self.heads * q.shape[2] * cache.length(past)))
        if not q.is_cpu or rows >= len(q) or self.is_watched() or len(past) > 1 or len(past[0][0]) < len(q):
            return [(q, past)]
        parts = zip(*(whole.split(rows) for whole in (q, *past[0])), strict=True)
        return [(own, [(keys, values)]) for own, keys, values in parts]

    def has_few_queries(self, x: Tensor, last: int) -> bool:
        """Whether `attend_to_inputs` gives the same result for less work."""
        is_plain = type(self) is Attention and type(self.c_attn) is nn.Linear
        if not is_plain or self.rotary or self.kv_heads < self.heads:
            return False
        return last < x.shape[1] and self.heads * last <= min(x.shape[1], x.shape[2] // 2)

    def attend_to_inputs(self, x: Tensor, last: int) -> Tensor:
        """Forms no keys or values: q . (K x) is (K' q) . x, and a mix of V x is V times the mix of x."""
        to_query, to_key, to_value = self.c_attn.weight.unflatten(0, (3, self.heads, -1)).unbind(0)
        # The keys' bias adds the same to each of a query's scores, which the softmax ignores.
        query_bias, _, value_bias = (None,) * 3 if self.c_attn.bias is None else self.c_attn.bias.chunk(3)
        q = self.by_head(F.linear(x[:, -last:].contiguous(), to_query.flatten(0, 1), query_bias))
        x = x.to(q.dtype)
        sought = torch.einsum("bqhd,hdc->bhqc", q, to_key).flatten(1, 2)  # (B, heads * last, C)
        weights = self.weigh((x @ sought.mT).mT.unflatten(1, (self.heads, last)))
        found = (weights.flatten(1, 2) @ x).unflatten(1, (self.heads, last))  # (B, heads, last, C)
        mixed = torch.einsum("bhqc,hdc->bqhd", found, to_value)
        if value_bias is not None:  # after dropout, the weights do not sum to 1
            totals = weights.sum(-1, dtype=q.dtype).mT[..., None]
            mixed = mixed + totals * self.by_head(value_bias.to(q.dtype))
        return self.c_proj(mixed.flatten(2))

    def by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, self.head_size))

    def weigh(self, scores: Tensor) -> Tensor:
        """(B, heads, last, T) -> the same, with each query's weights."""
        weights = self.softmax(torch.add(self.mask(scores), scores, alpha=self.head_size**-0.5))
        return self.attn_dropout(weights).to(scores.dtype)

    def mask(self, scores: Tensor) -> Tensor:
        """(last, T): minus infinity where a query may not look, and zero elsewhere."""
        last, length = scores.shape[-2:]
        hidden = torch.full((last, length), -torch.inf, device=scores.device)
        future = hidden.triu(length - last + 1)
        return future if self.window is None else future + hidden.tril(length - last - self.window)

    def is_watched(self) -> bool:
        """Whether a hook reads the weights, which must then be written out whole."""
        return bool(self.softmax._forward_hooks)


class Window(Attention):
    """Attention to the last `window` positions, a query's own among them (Beltagy et al., Longformer)."""

    window: int

    def __init__(
        self,
        width: int,
        window: int = 16,
        heads: int = 4,
        dropout: float = 0.0,
        rotary: bool = False,
        kv_heads: int | None = None,
        rope_base: float = 10_000.0,
        bias: bool = True,
    ) -> None:
        super().__init__(width, heads, dropout, rotary, kv_heads, rope_base, bias)
        if window < 1:
            raise ValueError(f"window must be 1 or more, not {window}")
        self.window = window

    def forward(self, x: Tensor, last: int | None = None) -> Tensor:  # type: ignore[override]
        return self.step(x, None, last)[0]

    def step(
        self, x: Tensor, state: Cache | None = None, last: int | None = None, start: int = 0
    ) -> tuple[Tensor, Cache]:
        """Takes a chunk at a time, and keeps a window's keys between chunks, so the cost is linear in T."""
        size = x.shape[1] if self.is_watched() else max(self.window, CHUNK)
        past, outputs = list(state or ()), []
        for chunk in x.split(size, dim=1):
            q, k, v = self.project(chunk, chunk.shape[1], start)
            cache.append(past, k, v)
            outputs.append(self.attend(q, past))
            past, start = cache.recent(past, self.window), start + chunk.shape[1]
        return torch.cat(outputs, dim=1)[:, -(last or 0) :], past


CausalSelfAttention = Attention
