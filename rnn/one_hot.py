"""A small vocabulary as one-hot rows, for a lone run on a CPU. Tokens are (T, B)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SMALL = 32  # tokens in the vocabulary
WIDE = 256  # hidden units, from which the fused LSTM is quicker only in 16 bits


def _suits(table: Tensor, tokens: Tensor, *weights: Tensor) -> bool:
    is_alone = all(torch.func.debug_unwrap(part) is part for part in (table, tokens, *weights))  # not under vmap
    return table.is_cpu and is_alone and len(table) <= min(SMALL, tokens.shape[1] // 4)


def _rows(tokens: Tensor, table: Tensor) -> Tensor:
    return F.embedding(tokens, torch.eye(len(table), dtype=table.dtype))


def embed(tokens: Tensor, table: Tensor) -> Tensor:
    """`F.embedding`, whose own gradient is summed row by row, which 16 bits are too coarse for."""
    if table.element_size() == 2 and _suits(table, tokens):
        return _rows(tokens, table) @ table
    return F.embedding(tokens, table)


def lstm_is_quicker(table: Tensor, tokens: Tensor, recurrent: nn.Linear) -> bool:
    gains = table.element_size() == 2 or recurrent.in_features < WIDE
    return gains and _suits(table, tokens, *recurrent.parameters())


def lstm(table: Tensor, tokens: Tensor, recurrent: nn.Linear) -> tuple[list[Tensor], tuple[Tensor, ...]]:
    """By the fused kernel behind `nn.LSTM`, with the table of projected inputs as its input weights."""
    weight, bias = recurrent.weight.to(table.dtype), recurrent.bias.to(table.dtype)
    zeros = table.new_zeros(1, tokens.shape[1], recurrent.in_features)
    outputs, _, memory = torch.lstm(
        _rows(tokens, table),
        (zeros, zeros),
        [table.T.contiguous(), weight, torch.zeros_like(bias), bias],
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=True,
        bidirectional=False,
        batch_first=False,
    )
    hidden = list(outputs.unbind(0))
    return hidden, (hidden[-1], memory[0])
