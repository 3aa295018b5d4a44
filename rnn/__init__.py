"""Recurrent models: the tanh, LSTM and GRU cells, and a language model around any of them."""

from rnn.cells import Cell, GRUCell, LSTMCell, TanhCell
from rnn.model import GRU, LSTM, RNN, RecurrentModel

__all__ = ["GRU", "LSTM", "RNN", "Cell", "GRUCell", "LSTMCell", "RecurrentModel", "TanhCell"]
