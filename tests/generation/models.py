"""One tiny model of each kind, with random weights, in float64."""

import torch
from torch import nn

from data.text.tokenizers import Characters
from generation import LanguageModel
from mingpt import GPT
from ngram import FeedForward, NGram, fit
from rnn import GRU, LSTM, RNN, AttentionRNN, MinGRU

SIZE, CONTEXT = 257, 24


class Stepless(nn.Module):
    """Like a plug-in that offers only a forward pass."""

    def __init__(self):
        super().__init__()
        self.inner = GRU(SIZE, 8, 4)

    def forward(self, tokens, last=None):
        return self.inner(tokens, last)


def decoder(positions="learned", context=CONTEXT):
    model = GPT(SIZE, context, layers=2, width=8, heads=2, positions=positions)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    return model


def counted(text=b"the cat sat on the mat. the rat ate the hat.", **settings):
    model, tokens = NGram(SIZE, **{"order": 3} | settings), torch.tensor([list(text)])
    fit(model, (tokens[:, :-1], tokens[:, 1:]))
    return model


MAKERS = {
    **{f"gpt-{kind}": lambda kind=kind: decoder(kind) for kind in ("learned", "sinusoidal", "rotary", "none")},
    "rnn": lambda: RNN(SIZE, 8, 4),
    "lstm": lambda: LSTM(SIZE, 8, 4, layers=2),
    "gru": lambda: GRU(SIZE, 8, 4),
    "attention_rnn": lambda: AttentionRNN(SIZE, 8, 4, attention=4, max_length=CONTEXT),
    "mingru": lambda: MinGRU(SIZE, 8, 4),
    "ffn": lambda: FeedForward(SIZE, CONTEXT, 8, 4, window=5),
    "ngram": counted,
    "stepless": Stepless,
}


def language_model(model):
    torch.manual_seed(0)
    return LanguageModel((MAKERS[model]() if isinstance(model, str) else model).double(), Characters([]), CONTEXT)


def plain(model, tokens):
    """The log-probabilities of the next token, from a fresh pass over as much as the model may see."""
    return model.model(torch.tensor([tokens[-(model.context or 0) :]]))[0, -1].log_softmax(-1).detach()
