"""While a model trains, its cells take shortcuts. In `eval` mode they run the plain loop under autograd."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import rnn
from tests.rnn.test_cells import NAMES

KINDS = pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture(autouse=True, params=[0, 1000], ids=["hidden innermost", "batch innermost"])
def layout(request, monkeypatch):
    monkeypatch.setattr("rnn.unrolled.NARROW", request.param)


def gradients(model, loss):
    return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


def results(model, tokens, last=None):
    logits, state = model.step(tokens, None, last)
    loss = logits.float().sin().sum() + sum(part.float().cos().sum() for layer in state for part in layer)
    return logits, state, gradients(model, loss)


@KINDS
@DEVICES
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (3, 7), (40, 1), (40, 7)])  # each way of reading the tokens
def test_logits_and_gradients_equal_torchs_layer(kind, device, shape):
    torch.manual_seed(0)
    ours, theirs = getattr(rnn, kind)(10, hidden=6, width=5), getattr(nn, kind)(5, 6, batch_first=True)
    theirs.load_state_dict({NAMES[name]: value for name, value in ours.cell.state_dict().items()})
    tokens = torch.randint(10, shape)
    expected = ours.head(theirs(ours.embed(tokens))[0])[:, -2:]
    weights = [ours.embedding.weight, *map(theirs.get_parameter, NAMES.values())]
    expected_gradients = torch.autograd.grad(expected.sin().sum(), weights)

    got = ours.to(device)(tokens.to(device), 2)
    weights = [ours.embedding.weight, *map(ours.cell.get_parameter, NAMES)]
    found = got, torch.autograd.grad(got.sin().sum(), weights)
    torch.testing.assert_close(found, (expected, expected_gradients), check_device=False, rtol=1e-4, atol=1e-5)


@KINDS
@DEVICES
@pytest.mark.parametrize("batch", [3, 40])
def test_layers_and_final_states_equal_the_plain_loop(kind, device, batch):
    torch.manual_seed(0)
    model = getattr(rnn, kind)(10, hidden=6, width=5, layers=2).to(device)
    tokens = torch.randint(10, (batch, 7), device=device)
    torch.testing.assert_close(results(model, tokens), results(model.eval(), tokens), rtol=1e-4, atol=1e-4)


@KINDS
@DEVICES
def test_gradients_in_bf16_are_close_to_exact(kind, device):
    torch.manual_seed(0)
    model, tokens = getattr(rnn, kind)(10, hidden=32).to(device), torch.randint(10, (128, 16), device=device)
    with torch.autocast(device, torch.bfloat16):
        loss = model(tokens, 3).float().sin().sum()
    exact = gradients(model, model.eval()(tokens, 3).sin().sum())
    for rounded, expected in zip(gradients(model, loss), exact, strict=True):
        assert (rounded - expected).norm() < 0.02 * expected.norm()


@KINDS
@DEVICES
@pytest.mark.filterwarnings("error")  # vmap warns where it falls back to a loop
@pytest.mark.parametrize("shares_tokens", [False, True])
def test_a_stack_equals_its_members(kind, device, shares_tokens):
    torch.manual_seed(0)
    members = [getattr(rnn, kind)(10, hidden=6, width=5, layers=2).to(device) for _ in range(3)]
    weights, tokens = torch.func.stack_module_state(members)[0], torch.randint(10, (3, 40, 7), device=device)

    def member(own, rows):
        return torch.func.functional_call(members[0], own, (tokens[1] if shares_tokens else rows, 2))

    logits, alone = torch.vmap(member)(weights, tokens), members[1].eval()(tokens[1], 2)
    (logits.sin().sum() + alone.sin().sum()).backward()
    torch.testing.assert_close(logits[1], alone)
    for name, weight in members[1].named_parameters():
        torch.testing.assert_close(weights[name].grad[1], weight.grad, rtol=1e-4, atol=1e-5)


@KINDS
@pytest.mark.parametrize("shape", [(2, 3), (3, 7), (40, 7)])
def test_second_derivatives_equal_the_plain_loops(kind, shape):
    torch.manual_seed(0)
    model, tokens = getattr(rnn, kind)(10, hidden=6, width=5), torch.randint(10, shape)

    def second():
        first = torch.autograd.grad(model(tokens, 2).sin().mean(), list(model.parameters()), create_graph=True)
        return gradients(model, sum(gradient.square().sum() for gradient in first))

    by_hand = second()
    model.eval()
    torch.testing.assert_close(by_hand, second())


@KINDS
def test_torch_funcs_gradient_still_works(kind):
    torch.manual_seed(0)
    model, tokens = getattr(rnn, kind)(10, hidden=6, width=5), torch.randint(10, (40, 7))
    found = torch.func.grad(lambda own: torch.func.functional_call(model, own, tokens).sin().mean())(model.state_dict())
    torch.testing.assert_close(tuple(found.values()), gradients(model, model(tokens).sin().mean()))


def test_a_changed_or_watched_cell_runs_its_own_code():
    class Rectified(rnn.cells.TanhCell):
        def update(self, x, r, state):
            return (F.relu(x + r),)

    tokens = torch.randint(10, (40, 7))
    assert rnn.model.RecurrentModel(Rectified, 10, hidden=6).step(tokens)[1][0][0].min() == 0
    model, calls = rnn.LSTM(10, hidden=6), []
    model.cell.recurrent.register_forward_hook(lambda *_: calls.append(1))
    model(tokens)
    assert len(calls) == 6
