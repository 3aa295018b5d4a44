import pytest
import torch
from torch import nn

import rnn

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


def test_the_initialisation_is_torchs():
    torch.manual_seed(0)
    for parameter in rnn.GRU(10, hidden=400).cell.state_dict().values():
        assert 0.049 < float(parameter.abs().max()) <= 0.05
