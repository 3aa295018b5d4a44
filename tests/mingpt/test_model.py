import pytest
import torch
from torch import nn

from mingpt import GPT
from mingpt.dropout import Dropout


@pytest.mark.parametrize(("layers", "count"), [(2, 401_408), (1, 203_136)])
def test_the_papers_parameter_counts(layers, count):
    assert sum(parameter.numel() for parameter in GPT(10, 16, layers).parameters()) == count


def test_a_block_equals_torchs_pre_norm_layer():
    torch.manual_seed(0)
    ours = GPT(10, 9, layers=1, width=16, dropout=0).double().h[0]
    for parameter in ours.parameters():
        nn.init.normal_(parameter, std=0.3)
    theirs = nn.TransformerEncoderLayer(16, 4, 64, 0, "gelu", batch_first=True, norm_first=True).double()
    names = {
        "attn.c_attn.": "self_attn.in_proj_",
        "attn.c_proj.": "self_attn.out_proj.",
        "mlp.c_fc.": "linear1.",
        "mlp.c_proj.": "linear2.",
        "ln_1.": "norm1.",
        "ln_2.": "norm2.",
    }
    state = ours.state_dict()
    theirs.load_state_dict({new + kind: state[old + kind] for old, new in names.items() for kind in ("weight", "bias")})
    x = torch.randn(3, 9, 16, dtype=torch.double)
    expected = theirs(x, nn.Transformer.generate_square_subsequent_mask(9, dtype=torch.double))
    torch.testing.assert_close(ours(x, 9), expected)
    torch.testing.assert_close(ours(x, 2), expected[:, -2:])


def test_the_papers_initialisation():
    torch.manual_seed(0)
    for name, parameter in GPT(10, 16).state_dict().items():
        if name == "wpe" or name.endswith("bias"):
            assert not parameter.any()
        elif "ln_" not in name:
            assert float(parameter.std()) == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_has_the_distribution_and_gradient_of_its_definition(rate):
    torch.manual_seed(0)
    x = torch.rand(401, 999).add(1).requires_grad_()
    y = Dropout(rate)(x)
    kept = y != 0
    torch.testing.assert_close(y, x * kept / (1 - rate), rtol=1e-4, atol=0)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], kept / (1 - rate), rtol=1e-4, atol=0)
    lanes = kept.flatten()[:400_000].view(-1, 4).float()  # the four 16-bit parts of each random word
    torch.testing.assert_close(lanes.mean(0), torch.full((4,), 1 - rate), atol=0.006, rtol=0)
    torch.testing.assert_close(lanes.T.corrcoef(), torch.eye(4), atol=0.015, rtol=0)
    assert Dropout(rate).eval()(x) is x
