"""The encoder-decoder of Vaswani et al. (2017), for inputs that are a prompt of P tokens and then its answer.

The encoder sees the whole prompt. The decoder starts from the prompt's last token, so the output at position P - 1 is
the answer's first token. Earlier positions have no output, and give zeros.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mingpt.dropout import Dropout
from mingpt.parts import MLP
from mingpt.positions import sinusoidal

Cache = tuple[Tensor, Tensor]  # a decoder layer's keys and values, of the answer so far and of the prompt
State = tuple[int, Tensor, list[Cache]]  # how many tokens have been read, the prompt while it is incomplete, the caches


class MultiHead(nn.Module):
    """Attention from one sequence to another, which may be the same."""

    def __init__(self, width: int, heads: int, causal: bool = False, shown: bool = False) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"width ({width}) must be a multiple of heads ({heads})")
        self.heads, self.causal = heads, causal
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)
        self.softmax = nn.Softmax(dim=-1) if shown else None  # a module, so that a hook can read the weights

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        """(B, T, C) -> (B, T, C). `source` is `self.key_value` of what it attends to, (B, S, 2 C)."""
        parts = (self.query(x), *source.chunk(2, dim=-1))
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        scores = q * q.shape[-1] ** -0.5 @ k.mT
        if self.causal:
            future = torch.full(scores.shape[-2:], -torch.inf, device=x.device).triu(source.shape[1] - x.shape[1] + 1)
            scores = scores + future
        weights = self.softmax(scores) if self.softmax else scores.softmax(-1)
        return self.output((weights.to(v.dtype) @ v).transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, mlp: int, dropout: float) -> None:
        super().__init__()
        self.own_norm, self.own = nn.LayerNorm(width), MultiHead(width, heads)
        self.mlp_norm, self.mlp = nn.LayerNorm(width), MLP(width, mlp)
        self.drop = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.own_norm(x)
        x = x + self.drop(self.own(normed, self.own.key_value(normed)))
        return x + self.drop(self.mlp(self.mlp_norm(x)))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, mlp: int, dropout: float) -> None:
        super().__init__()
        self.own_norm, self.own = nn.LayerNorm(width), MultiHead(width, heads, causal=True)
        self.cross_norm, self.cross = nn.LayerNorm(width), MultiHead(width, heads, shown=True)
        self.mlp_norm, self.mlp = nn.LayerNorm(width), MLP(width, mlp)
        self.drop = Dropout(dropout)

    def first_cache(self, memory: Tensor) -> Cache:
        """From the encoder's output."""
        prompt = self.cross.key_value(memory)
        return prompt[:, :0].detach(), prompt

    def forward(self, x: Tensor, cache: Cache) -> tuple[Tensor, Cache]:
        answer, prompt = (part.expand(len(x), -1, -1) for part in cache)
        normed = self.own_norm(x)
        answer = torch.cat([answer, self.own.key_value(normed)], dim=1)
        x = x + self.drop(self.own(normed, answer))
        x = x + self.drop(self.cross(self.cross_norm(x), prompt))
        return x + self.drop(self.mlp(self.mlp_norm(x))), (answer, prompt)


class Transformer(nn.Module):
    """The encoder and the decoder have `layers` each, and every norm comes before its part."""

    def __init__(
        self,
        vocab_size: int,
        prompt_length: int,
        layers: int = 2,
        width: int = 128,
        heads: int = 4,
        mlp: int | None = None,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if prompt_length < 1:
            raise ValueError(f"prompt_length must be at least 1, not {prompt_length}")
        self.prompt_length = prompt_length
        self.embedding = nn.Embedding(vocab_size, width)
        self.drop = Dropout(dropout)
        self.encoder = nn.Sequential(*(EncoderLayer(width, heads, mlp or 4 * width, dropout) for _ in range(layers)))
        self.decoder = nn.ModuleList(DecoderLayer(width, heads, mlp or 4 * width, dropout) for _ in range(layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.output = nn.Linear(width, vocab_size, bias=False)
        # The linear layers keep torch's initial weights. With GPT-2's, a narrow model is slow to find its alignment.
        nn.init.normal_(self.embedding.weight, std=width**-0.5)  # scaled, it is as large as the positions

    def embed(self, tokens: Tensor, start: int = 0) -> Tensor:
        """(B, T) -> (B, T, C), for the positions from `start` on. The answer's follow on from the prompt's."""
        return self.drop(sinusoidal(self.embedding(tokens), start))

    def states(self, x: Tensor) -> Tensor:
        """(B, T, C) -> (B, T, C)"""
        return self._advance(x, None)[0]

    def head(self, states: Tensor) -> Tensor:
        return self.output(states)

    def forward(self, tokens: Tensor, last: int | None = None) -> Tensor:
        """(B, T) -> logits (B, T, vocabulary), or those of the last positions only."""
        return self.step(tokens, None, last)[0]

    def step(self, tokens: Tensor, state: State | None = None, last: int | None = None) -> tuple[Tensor, State]:
        """Reads more tokens after those in `state`. Returns their logits, or the last few, and the new state."""
        states, after = self._advance(self.embed(tokens, state[0] if state else 0), state)
        return self.head(states[:, -(last or 0) :]), after

    def _advance(self, x: Tensor, state: State | None) -> tuple[Tensor, State]:
        batch, length, _ = x.shape
        start, waiting, caches = state or (0, x[:, :0], [])
        if start < self.prompt_length:
            if start:
                x = torch.cat([waiting.expand(batch, -1, -1), x], dim=1)
            if x.shape[1] < self.prompt_length:
                return torch.zeros_like(x[:, start:]), (start + length, x, [])
            memory = self.encoder_norm(self.encoder(x[:, : self.prompt_length]))
            caches = [layer.first_cache(memory) for layer in self.decoder]  # type: ignore[operator]
            x = x[:, self.prompt_length - 1 :]
        after = []
        for layer, cache in zip(self.decoder, caches, strict=True):
            x, cache = layer(x, cache)
            after.append(cache)
        return F.pad(self.decoder_norm(x), (0, 0, length - x.shape[1], 0)), (start + length, x[:, :0], after)
