import pytest
import torch
from torch import nn

import rnn
from rnn.mingru import recur, scan

NAMES = {
    "input.weight": "weight_ih_l0",
    "input.bias": "bias_ih_l0",
    "recurrent.weight": "weight_hh_l0",
    "recurrent.bias": "bias_hh_l0",
}


@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
def test_outputs_and_gradients_equal_torchs_layer(kind, length):
    torch.manual_seed(0)
    ours = getattr(rnn, kind)(10, hidden=6, width=5).double()
    theirs = getattr(nn, kind)(5, 6, batch_first=True).double()
    theirs.load_state_dict({NAMES[name]: value for name, value in ours.cell.state_dict().items()})
    x = torch.randn(3, length, 5, dtype=torch.double, requires_grad=True)
    got, expected = ours.states(x), theirs(x)[0]
    torch.testing.assert_close(got, expected)

    weights = torch.randn_like(got)
    torch.testing.assert_close(
        torch.autograd.grad(got, [x, *map(ours.cell.get_parameter, NAMES)], weights, materialize_grads=True),
        torch.autograd.grad(expected, [x, *map(theirs.get_parameter, NAMES.values())], weights),
    )


@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
def test_stacked_layers_equal_torchs(kind):
    torch.manual_seed(0)
    ours, theirs = getattr(rnn, kind)(10, hidden=6, width=5, layers=3), getattr(nn, kind)(5, 6, 3, batch_first=True)
    cells = enumerate([ours.cell, *ours.upper_cells])
    theirs.load_state_dict({NAMES[k][:-1] + str(i): v for i, cell in cells for k, v in cell.state_dict().items()})
    x = torch.randn(3, 7, 5)
    torch.testing.assert_close(ours.states(x), theirs(x)[0])


def test_the_sigmoid_cell():
    model = rnn.RNN(10, hidden=6, width=5, activation="sigmoid")
    x, h = torch.randn(3, 4, 5), torch.zeros(3, 6)
    for step in x.unbind(1):
        h = torch.sigmoid(model.cell.input(step) + model.cell.recurrent(h))
    torch.testing.assert_close(model.states(x)[:, -1], h)


@pytest.mark.parametrize(
    ("kind", "init"), [("RNN", "orthogonal"), ("LSTM", "chrono"), ("GRU", "chrono"), ("MinGRU", "chrono")]
)
def test_a_suited_initialisation_carries_gradients_further(kind, init):
    def reach(**options):
        torch.manual_seed(0)
        model = getattr(rnn, kind)(10, hidden=64, width=16, max_length=30, **options)
        x = torch.randn(8, 30, 16, requires_grad=True)
        return torch.autograd.grad(model.head(model.states(x))[:, -1].sum(), x)[0][:, 0].norm()

    assert reach(init=init) > 100 * reach()


@pytest.mark.parametrize("pieces", [[1] * 13, [5, 1, 7]])
def test_mingrus_parallel_and_stepwise_forms_agree(pieces):
    torch.manual_seed(0)
    model, tokens = rnn.MinGRU(10, hidden=6, width=5, init="chrono").double(), torch.randint(10, (3, 13))
    state, logits = None, []
    for piece in tokens.split(pieces, dim=1):
        own, state = model.step(piece, state)
        logits.append(own)
    torch.testing.assert_close(torch.cat(logits, 1), model(tokens))


def test_additive_attention_by_its_definition():
    torch.manual_seed(0)
    model, x = rnn.AttentionRNN(10, hidden=6, width=5, attention=4), torch.randn(1, 5, 5)
    memory = [h[0] for h in model.cell(model.cell.input(x.transpose(0, 1)))[0]]
    for t, h in enumerate(memory):
        scores = torch.cat([model.score(torch.tanh(model.query(h) + model.key(past))) for past in memory[: t + 1]])
        context = sum(weight * past for weight, past in zip(scores.softmax(0), memory, strict=False))
        torch.testing.assert_close(model.states(x)[0, t], torch.tanh(model.combine(torch.cat([h, context]))))


def test_the_initialisation_is_torchs():
    torch.manual_seed(0)
    for parameter in rnn.GRU(10, hidden=400).cell.state_dict().values():
        assert 0.049 < float(parameter.abs().max()) <= 0.05


@pytest.mark.parametrize("length", [1, 2, 7, 16])
def test_the_parallel_scan_equals_the_loop(length):
    keep, add = torch.rand(3, length, 5, dtype=torch.float64), torch.randn(3, length, 5, dtype=torch.float64)
    torch.testing.assert_close(scan(keep, add), recur(keep, add))


@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU", "AttentionRNN", "MinGRU"])
def test_the_short_convolution_is_torchs_and_decodes_in_pieces(kind):
    torch.manual_seed(0)
    model, tokens = getattr(rnn, kind)(10, hidden=6, width=5, layers=2, conv=3).double(), torch.randint(10, (2, 7))
    x = model.embed(tokens)
    expected = x + nn.functional.conv1d(x.mT, model.conv.weight.T[:, None], padding=2, groups=5).mT[:, :7]
    torch.testing.assert_close(model.conv(x)[0], expected)
    pieces, state = [], None
    for piece in tokens.split([1, 4, 2], dim=1):
        logits, state = model.step(piece, state)
        pieces.append(logits)
    torch.testing.assert_close(torch.cat(pieces, dim=1), model(tokens))
    torch.testing.assert_close(model.head(model.states(x)), model(tokens))
