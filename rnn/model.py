"""An embedding, one recurrent layer and a head. B is the batch and T the length."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rnn.cells import Cell, GRUCell, LSTMCell, TanhCell


class RecurrentModel(nn.Module):
    cell_type: type[Cell]

    def __init__(self, vocab_size: int, hidden: int, width: int = 128) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.cell = self.cell_type(width, hidden)
        self.output = nn.Linear(hidden, vocab_size, bias=False)

    def embed(self, tokens: Tensor) -> Tensor:
        """(B, T) -> (B, T, width)"""
        return self.embedding(tokens)

    def states(self, x: Tensor) -> Tensor:
        """(B, T, width) -> (B, T, hidden)"""
        return self._recur(self.cell.input(x.transpose(0, 1)))

    def head(self, states: Tensor) -> Tensor:
        return self.output(states)

    def forward(self, tokens: Tensor, last: int | None = None) -> Tensor:
        """(B, T) -> logits (B, T, vocabulary), or those of the last positions only."""
        if self.embedding.num_embeddings < tokens.numel():  # then projecting the whole vocabulary is less work
            projected = F.embedding(tokens.T, self.cell.input(self.embedding.weight))
        else:
            projected = self.cell.input(self.embed(tokens.T))
        return self.head(self._recur(projected, last))

    def _recur(self, projected: Tensor, last: int | None = None) -> Tensor:
        outputs, _ = self.cell(projected)
        return torch.stack(outputs[-last:] if last else outputs, dim=1)


class RNN(RecurrentModel):
    cell_type = TanhCell


class LSTM(RecurrentModel):
    cell_type = LSTMCell


class GRU(RecurrentModel):
    cell_type = GRUCell
