"""A GRU that attends over its own states: a causal adaptation of Bahdanau's additive attention.

The original is an encoder and a decoder, and feeds the context into the decoder's recurrence. Here there is one
left-to-right GRU. Each position scores the states up to its own, and the context goes to the head.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from rnn.cells import State
from rnn.model import GRU


class AttentionRNN(GRU):
    def __init__(
        self,
        vocab_size: int,
        hidden: int,
        width: int = 128,
        layers: int = 1,
        attention: int = 64,
        init: Literal["torch", "chrono"] = "torch",
        max_length: int = 100,
        conv: int = 0,
    ) -> None:
        super().__init__(vocab_size, hidden, width, layers, init, max_length, conv)
        self.scoring_window = max_length  # attention over a whole file would take time by the square of its length
        self.query = nn.Linear(hidden, attention)
        self.key = nn.Linear(hidden, attention, bias=False)
        self.score = nn.Linear(attention, 1, bias=False)
        self.softmax = nn.Softmax(dim=-1)
        self.combine = nn.Linear(2 * hidden, hidden)

    def _above(
        self, outputs: list[Tensor], final: State, last: int | None = None, state: list[Any] | None = None
    ) -> tuple[Tensor, list[Any]]:
        memory, after = super()._above(outputs, final, None, state)  # (B, T, hidden)
        asking, keys = memory[:, -last:] if last else memory, self.key(memory)
        if state:
            memory, keys = (
                torch.cat([old.expand(len(new), -1, -1), new], dim=1)
                for old, new in zip(state[-1], (memory, keys), strict=True)
            )
        queries, length = asking.shape[1], memory.shape[1]
        scores = self.score(torch.tanh(self.query(asking)[:, :, None] + keys[:, None]))[..., 0]
        future = torch.full((queries, length), -torch.inf, device=memory.device).triu(length - queries + 1)
        context = self.softmax(scores + future).to(memory.dtype) @ memory
        return torch.tanh(self.combine(torch.cat([asking, context], dim=-1))), [*after, (memory, keys)]
