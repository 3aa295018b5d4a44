import torch
from torch import nn

import rnn

PROMPT = 5


def torchs(cell):
    layer = nn.GRU(cell.input.in_features, cell.hidden, batch_first=True)
    weights = [cell.input.weight, cell.recurrent.weight, cell.input.bias, cell.recurrent.bias]
    layer.load_state_dict(dict(zip(layer.state_dict(), weights, strict=True)))
    return layer


def test_seq2seq_equals_two_of_torchs_layers():
    torch.manual_seed(0)
    model, x = rnn.Seq2Seq(10, PROMPT, hidden=6, width=4), torch.randn(3, 9, 4)
    _, summary = torchs(model.encoder)(x[:, :PROMPT])
    expected, _ = torchs(model.decoder)(x[:, PROMPT - 1 :], summary)
    torch.testing.assert_close(model.states(x)[:, PROMPT - 1 :], expected)


def test_bahdanau_equals_its_equations_and_shows_its_alignment():
    torch.manual_seed(0)
    model, x, shown = rnn.Bahdanau(10, PROMPT, hidden=6, width=4, attention=3), torch.randn(9, 4), []
    model.softmax.register_forward_hook(lambda module, scores, weights: shown.append(weights[0]))
    found = model.states(x[None])[0]

    backwards = torchs(model.backwards)(x[:PROMPT].flip(0))[0].flip(0)
    annotations = torch.cat([torchs(model.forwards)(x[:PROMPT])[0], backwards], dim=1)
    state = model.first(backwards[0]).tanh()
    for t in range(PROMPT - 1, 9):
        weights = torch.cat([model.score((model.query(state) + model.key(h)).tanh()) for h in annotations]).softmax(0)
        inputs = torch.cat([x[t], weights @ annotations])
        state = torchs(model.decoder)(inputs[None], state[None])[0][0]
        torch.testing.assert_close(found[t], model.combine(torch.cat([inputs, state])).tanh())
        torch.testing.assert_close(shown[0][t - PROMPT + 1], weights)
