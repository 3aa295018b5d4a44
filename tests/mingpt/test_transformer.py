import torch
from torch import nn

from mingpt import Transformer

PROMPT = 5


def weights_for_torch(model):
    """Our weights under the names of `nn.Transformer`."""
    parts = {"encoder.norm": model.encoder_norm, "decoder.norm": model.decoder_norm}
    weights = {}
    for side in ("encoder", "decoder"):
        for i, layer in enumerate(getattr(model, side)):
            at = f"{side}.layers.{i}"
            norms, attentions = [layer.own_norm, layer.mlp_norm], {"self_attn": layer.own}
            if side == "decoder":
                norms.insert(1, layer.cross_norm)
                attentions["multihead_attn"] = layer.cross
            parts |= {f"{at}.norm{j}": norm for j, norm in enumerate(norms, 1)}
            parts |= {f"{at}.linear1": layer.mlp.c_fc, f"{at}.linear2": layer.mlp.c_proj}
            for name, own in attentions.items():
                parts[f"{at}.{name}.out_proj"] = own.output
                weights[f"{at}.{name}.in_proj_weight"] = torch.cat([own.query.weight, own.key_value.weight])
                weights[f"{at}.{name}.in_proj_bias"] = torch.cat([own.query.bias, own.key_value.bias])
    return weights | {f"{at}.{name}": value for at, part in parts.items() for name, value in part.state_dict().items()}


def test_it_equals_torchs_transformer():
    torch.manual_seed(0)
    ours = Transformer(10, PROMPT, layers=2, width=8, heads=2, mlp=12, dropout=0).double()
    for parameter in ours.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    shared = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
    layer = nn.TransformerEncoderLayer(8, 2, 12, **shared)
    encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), enable_nested_tensor=False)
    theirs = nn.Transformer(8, 2, 2, 2, 12, custom_encoder=encoder, **shared).double()
    theirs.load_state_dict(weights_for_torch(ours))
    x = torch.randn(3, 9, 8, dtype=torch.float64)
    mask = nn.Transformer.generate_square_subsequent_mask(5, dtype=torch.float64)
    expected = theirs(x[:, :PROMPT], x[:, PROMPT - 1 :], tgt_mask=mask)
    torch.testing.assert_close(ours.states(x)[:, PROMPT - 1 :], expected)
