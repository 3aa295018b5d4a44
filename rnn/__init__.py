"""Recurrent models: the classic cells, attention over their states, and minGRU."""

from rnn.attention import AttentionRNN
from rnn.cells import Cell, GRUCell, LSTMCell, TanhCell
from rnn.mingru import MinGRU
from rnn.model import GRU, LSTM, RNN, RecurrentModel

__all__ = ["GRU", "LSTM", "RNN", "AttentionRNN", "Cell", "GRUCell", "LSTMCell", "MinGRU", "RecurrentModel", "TanhCell"]
