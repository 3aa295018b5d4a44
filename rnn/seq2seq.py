"""Recurrent encoder-decoders, for inputs that are a prompt of P tokens and then its answer.

The encoder reads the whole prompt. The decoder starts from the prompt's last token, so the output at position P - 1 is
the answer's first token. Earlier positions have no output, and give zeros.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rnn.cells import GRUCell

State = tuple[Tensor, tuple[Tensor, ...] | None]  # the prompt while it is incomplete, then what the decoder carries


def _read(cell: GRUCell, x: Tensor, start: Tensor | None = None) -> Tensor:
    """(B, T, width) -> (B, T, hidden)"""
    outputs, _ = cell(cell.input(x.transpose(0, 1)), None if start is None else (start,))
    return torch.stack(outputs, dim=1)


class EncoderDecoder(nn.Module):
    def __init__(self, vocab_size: int, prompt_length: int, hidden: int, width: int) -> None:
        super().__init__()
        if prompt_length < 1:
            raise ValueError(f"prompt_length must be at least 1, not {prompt_length}")
        self.prompt_length, self.hidden = prompt_length, hidden
        self.embedding = nn.Embedding(vocab_size, width)
        self.output = nn.Linear(hidden, vocab_size, bias=False)

    def _initialise(self, init: str) -> None:
        for module in self.modules():
            if init == "chrono" and isinstance(module, GRUCell):
                module.initialise_to_remember(2 * self.prompt_length)

    def encode(self, prompt: Tensor) -> tuple[Tensor, ...]:
        """(B, P, width) -> what the decoder carries."""
        raise NotImplementedError

    def decode(self, x: Tensor, carried: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """(B, T, width) -> (B, T, hidden), and what it carries on."""
        raise NotImplementedError

    def embed(self, tokens: Tensor) -> Tensor:
        """(B, T) -> (B, T, width)"""
        return self.embedding(tokens)

    def states(self, x: Tensor) -> Tensor:
        """(B, T, width) -> (B, T, hidden)"""
        return self._advance(x, None)[0]

    def head(self, states: Tensor) -> Tensor:
        return self.output(states)

    def forward(self, tokens: Tensor, last: int | None = None) -> Tensor:
        """(B, T) -> logits (B, T, vocabulary), or those of the last positions only."""
        return self.step(tokens, None, last)[0]

    def step(self, tokens: Tensor, state: State | None = None, last: int | None = None) -> tuple[Tensor, State]:
        """Reads more tokens after those that `state` sums up. Returns their logits and the new state."""
        states, after = self._advance(self.embed(tokens), state)
        return self.head(states[:, -(last or 0) :]), after

    def _advance(self, x: Tensor, state: State | None) -> tuple[Tensor, State]:
        batch, length, _ = x.shape
        waiting, carried = state or (None, None)
        if carried is None:
            if waiting is not None:
                x = torch.cat([waiting.expand(batch, -1, -1), x], dim=1)
            if x.shape[1] < self.prompt_length:
                return x.new_zeros(batch, length, self.hidden), (x, None)
            carried, x = self.encode(x[:, : self.prompt_length]), x[:, self.prompt_length - 1 :]
        states, carried = self.decode(x, tuple(part.expand(batch, *part.shape[1:]) for part in carried))
        return F.pad(states, (0, 0, length - states.shape[1], 0)), (x[:, :0], carried)


class Seq2Seq(EncoderDecoder):
    """Two GRUs (Cho et al., 2014). All that the decoder knows of the prompt is the encoder's last state."""

    def __init__(
        self,
        vocab_size: int,
        prompt_length: int,
        hidden: int,
        width: int = 32,
        init: Literal["torch", "chrono"] = "torch",
    ) -> None:
        super().__init__(vocab_size, prompt_length, hidden, width)
        self.encoder, self.decoder = GRUCell(width, hidden), GRUCell(width, hidden)
        self._initialise(init)

    def encode(self, prompt: Tensor) -> tuple[Tensor, ...]:
        return (_read(self.encoder, prompt)[:, -1],)

    def decode(self, x: Tensor, carried: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        states = _read(self.decoder, x, *carried)
        return states, (states[:, -1],)


class Bahdanau(EncoderDecoder):
    """Bahdanau et al. (2014). Before each step, the decoder's state picks a context from the prompt's positions.

    The context goes into the recurrence with the token, and into the output.
    """

    def __init__(
        self,
        vocab_size: int,
        prompt_length: int,
        hidden: int,
        width: int = 32,
        attention: int = 64,
        init: Literal["torch", "chrono"] = "torch",
    ) -> None:
        super().__init__(vocab_size, prompt_length, hidden, width)
        self.forwards, self.backwards = GRUCell(width, hidden), GRUCell(width, hidden)
        self.first = nn.Linear(hidden, hidden)
        self.query = nn.Linear(hidden, attention)
        self.key = nn.Linear(2 * hidden, attention, bias=False)
        self.score = nn.Linear(attention, 1, bias=False)
        self.softmax = nn.Softmax(dim=-1)
        self.decoder = GRUCell(width + 2 * hidden, hidden)
        self.combine = nn.Linear(width + 3 * hidden, hidden)
        self._initialise(init)

    def encode(self, prompt: Tensor) -> tuple[Tensor, ...]:
        backwards = _read(self.backwards, prompt.flip(1)).flip(1)
        memory = torch.cat([_read(self.forwards, prompt), backwards], dim=-1)  # (B, P, 2 hidden)
        return self.first(backwards[:, 0]).tanh(), memory, self.key(memory)

    def decode(self, x: Tensor, carried: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        state, memory, keys = carried
        steps, alignment = [], []
        for token in x.unbind(1):
            scores = self.score(torch.tanh(self.query(state)[:, None] + keys)).mT  # (B, 1, P)
            context = (scores.softmax(-1).to(memory.dtype) @ memory)[:, 0]
            inputs = torch.cat([token, context], dim=-1)
            (state,) = self.decoder.update(self.decoder.input(inputs), self.decoder.recurrent(state), (state,))
            steps.append(torch.cat([inputs, state], dim=-1))
            alignment.append(scores)
        self.softmax(torch.cat(alignment, dim=1))  # so that a hook can read all the weights, (B, T, P)
        return self.combine(torch.stack(steps, dim=1)).tanh(), (state, memory, keys)
