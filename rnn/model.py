"""An embedding, recurrent layers and a head. B is the batch and T the length."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rnn.cells import Cell, GRUCell, LSTMCell, SigmoidCell, State, TanhCell
from rnn.conv import Conv


class RecurrentModel(nn.Module):
    """`remember` is the distance that the cells are initialised to carry information over, if any."""

    def __init__(
        self,
        cell: Callable[[int, int], Cell],
        vocab_size: int,
        hidden: int,
        width: int = 128,
        layers: int = 1,
        remember: int | None = None,
        conv: int = 0,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.cell = cell(width, hidden)
        self.upper_cells = nn.ModuleList(cell(hidden, hidden) for _ in range(layers - 1))
        self.output = nn.Linear(hidden, vocab_size, bias=False)
        self.conv = Conv(width, conv) if conv else None
        for module in self.modules():
            if remember and isinstance(module, Cell):
                module.initialise_to_remember(remember)

    def embed(self, tokens: Tensor) -> Tensor:
        """(B, T) -> (B, T, width)"""
        return self.embedding(tokens)

    def states(self, x: Tensor) -> Tensor:
        """(B, T, width) -> (B, T, hidden)"""
        if self.conv:
            x, _ = self.conv(x)
        outputs, final = self.cell(self.cell.input(x.transpose(0, 1)))
        return self._above(outputs, final)[0]

    def head(self, states: Tensor) -> Tensor:
        return self.output(states)

    def forward(self, tokens: Tensor, last: int | None = None) -> Tensor:
        """(B, T) -> logits (B, T, vocabulary), or those of the last positions only."""
        return self.step(tokens, None, last)[0]

    def step(self, tokens: Tensor, state: list[Any] | None = None, last: int | None = None) -> tuple[Tensor, list[Any]]:
        """Reads more tokens after those that `state` sums up. Returns their logits and the new state."""
        if self.conv:
            recent, *state = state or [None]
            x, recent = self.conv(self.embed(tokens), recent)
            outputs, final = self.cell(self.cell.input(x.transpose(0, 1)), state[0] if state else None)
            states, after = self._above(outputs, final, last, state)
            return self.head(states), [recent, *after]
        tokens = tokens.T.contiguous()  # time first
        before = state[0] if state else None
        if self.embedding.num_embeddings < tokens.numel():  # then projecting the whole vocabulary is less work
            outputs, final = self.cell.look_up(self.cell.input(self.embedding.weight), tokens, before)
        else:
            outputs, final = self.cell(self.cell.input(self.embed(tokens)), before)
        states, after = self._above(outputs, final, last, state)
        return self.head(states), after

    def _above(
        self, outputs: list[Tensor], final: State, last: int | None = None, state: list[Any] | None = None
    ) -> tuple[Tensor, list[Any]]:
        """From the first cell's results to the head's input, and the new state."""
        after = [final]
        for i, cell in enumerate(self.upper_cells, 1):
            assert isinstance(cell, Cell)
            outputs, final = cell(cell.input(torch.stack(outputs)), state[i] if state else None)
            after.append(final)
        return torch.stack(outputs[-last:] if last else outputs, dim=1), after


class RNN(RecurrentModel):
    def __init__(
        self,
        vocab_size: int,
        hidden: int,
        width: int = 128,
        layers: int = 1,
        activation: Literal["tanh", "sigmoid"] = "tanh",
        init: Literal["torch", "orthogonal"] = "torch",
        max_length: int = 100,
        conv: int = 0,
    ) -> None:
        cell = {"tanh": TanhCell, "sigmoid": SigmoidCell}[activation]
        super().__init__(cell, vocab_size, hidden, width, layers, None if init == "torch" else max_length, conv)


class GatedModel(RecurrentModel):
    cell_type: type[Cell]

    def __init__(
        self,
        vocab_size: int,
        hidden: int,
        width: int = 128,
        layers: int = 1,
        init: Literal["torch", "chrono"] = "torch",
        max_length: int = 100,
        conv: int = 0,
    ) -> None:
        remember = None if init == "torch" else max_length
        super().__init__(self.cell_type, vocab_size, hidden, width, layers, remember, conv)


class LSTM(GatedModel):
    cell_type = LSTMCell


class GRU(GatedModel):
    cell_type = GRUCell
