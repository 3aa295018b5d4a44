"""minGRU: h[t] = (1 - z[t]) h[t-1] + z[t] c[t], where the gate z and the candidate c see only the input.

That makes the recurrence linear, so all positions can be computed at once. It also means that one layer cannot
choose by what it remembers, so layers are stacked in residual blocks.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rnn.cells import chrono_bias
from rnn.conv import Conv


def scan(keep: Tensor, add: Tensor) -> Tensor:
    """h[t] = keep[t] * h[t-1] + add[t] from h = 0, along axis 1, in log2(T) rounds that each double the reach."""
    reach = 1
    while reach < add.shape[1]:
        add = add + keep * F.pad(add[:, :-reach], (0, 0, reach, 0))
        keep = keep * F.pad(keep[:, :-reach], (0, 0, reach, 0))
        reach *= 2
    return add


def recur(keep: Tensor, add: Tensor) -> Tensor:
    """The same, a position at a time. A CPU prefers this: it has no idle cores to pay for the scan's extra work."""
    states = [torch.zeros_like(add[:, 0])]
    for kept, added in zip(keep.unbind(1), add.unbind(1), strict=True):
        states.append(torch.addcmul(added, kept, states[-1]))
    return torch.stack(states[1:], dim=1)


class MinGRUBlock(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, hidden)
        self.candidate = nn.Linear(width, hidden)
        self.out = nn.Linear(hidden, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(self, x: Tensor, state: Tensor | None = None, last: int | None = None) -> tuple[Tensor, Tensor]:
        """(B, T, width) -> the same, or its last positions, and the final state (B, hidden)."""
        normed = self.norm(x)
        z = self.gate(normed).to(x.dtype).sigmoid()  # in 16 bits, a gate near 1 would round to 1
        h = (recur if x.is_cpu else scan)(1 - z, z * self.candidate(normed))
        if state is not None:
            h = h + (1 - z).cumprod(1) * state[:, None]
        start = -(last or 0)
        x = x[:, start:] + self.out(h[:, start:])
        return x + self.mlp(x), h[:, -1]


class MinGRU(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        hidden: int,
        width: int = 128,
        layers: int = 2,
        init: Literal["torch", "chrono"] = "torch",
        max_length: int = 100,
        conv: int = 0,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        blocks = [MinGRUBlock(width, hidden) for _ in range(layers)]
        self.blocks = nn.ModuleList(blocks)
        self.norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, vocab_size, bias=False)
        for block in blocks if init == "chrono" else ():
            block.gate.bias.data.copy_(-chrono_bias(hidden, max_length))
        self.conv = Conv(width, conv) if conv else None

    def embed(self, tokens: Tensor) -> Tensor:
        """(B, T) -> (B, T, width)"""
        return self.embedding(tokens)

    def states(self, x: Tensor, last: int | None = None) -> Tensor:
        """(B, T, width) -> (B, T, width), or (B, last, width)"""
        if self.conv:
            x, _ = self.conv(x)
        *lower, top = self.blocks
        for block in lower:
            x, _ = block(x)
        return self.norm(top(x, last=last)[0])

    def head(self, states: Tensor) -> Tensor:
        return self.output(states)

    def forward(self, tokens: Tensor, last: int | None = None) -> Tensor:
        """(B, T) -> logits (B, T, vocabulary), or those of the last positions only."""
        return self.head(self.states(self.embed(tokens), last))

    def step(
        self, tokens: Tensor, state: list[Tensor] | None = None, last: int | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Reads more tokens (B, T) after those that `state` sums up. Returns their logits and the new state."""
        x, after = self.embed(tokens), []
        if self.conv:
            x, recent = self.conv(x, state[-1] if state else None)
        for i, block in enumerate(self.blocks):
            x, h = block(x, state[i] if state else None)
            after.append(h)
        return self.head(self.norm(x[:, -(last or 0) :])), [*after, recent] if self.conv else after
