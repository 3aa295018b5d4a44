"""Recurrent models: the classic cells, attention over their states, minGRU, and two encoder-decoders."""

from rnn.attention import AttentionRNN
from rnn.cells import Cell, GRUCell, LSTMCell, TanhCell
from rnn.mingru import MinGRU
from rnn.model import GRU, LSTM, RNN, RecurrentModel
from rnn.seq2seq import Bahdanau, Seq2Seq

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "AttentionRNN",
    "Bahdanau",
    "Cell",
    "GRUCell",
    "LSTMCell",
    "MinGRU",
    "RecurrentModel",
    "Seq2Seq",
    "TanhCell",
]
