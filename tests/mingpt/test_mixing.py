"""The decoder with mixers of every degree of helpfulness."""

from functools import partial

import pytest
import torch
from torch import nn

from mingpt import GPT, Block, CausalSelfAttention
from mingpt.mixers.attention import Attention, Window


class Bare(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.out = nn.Linear(width, width)
        nn.init.constant_(self.out.bias, 0.25)

    def forward(self, x):
        return self.out(x.cumsum(1).tanh())


class Masked(Bare):
    def forward(self, x, mask=None):
        assert mask is None
        return super().forward(x)


class Counted(Bare):
    def forward(self, x, count):
        return super().forward(x)[:, -count:]


class Stepping(Bare):
    def forward(self, x):
        return self.step(x, None, 0)[0]

    def step(self, x, state, start):
        sums = x.cumsum(1) + (0 if state is None else state)
        return self.out(sums / torch.arange(start + 1, start + 1 + x.shape[1])[:, None]), sums[:, -1:]


class Cached(Attention):
    def forward(self, x, last, past=None):
        return super().forward(x, last, past).tanh()


class Gated(Attention):
    def forward(self, x):
        return super().forward(x) * x.sigmoid()


MIXERS = [Bare, Masked, Counted, Stepping, Cached, Gated, Attention, partial(Window, window=3)]


def decoder(*mixers, **settings):
    torch.manual_seed(0)
    model = GPT(10, 400, **{"layers": 2, "width": 16, "mixers": mixers} | settings).double().eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    return model


def numbers(state):
    if isinstance(state, list | tuple):
        return sum(map(numbers, state))
    return state.numel() if isinstance(state, torch.Tensor) else 0


@pytest.mark.parametrize("conv", [0, 1, 3])
@pytest.mark.parametrize("mixer", MIXERS)
def test_a_batch_decodes_from_a_shared_prompt(mixer, conv):
    model = decoder(mixer, conv=conv, positions="rotary", kv_heads=2)
    tokens = torch.randint(10, (3, 12))
    tokens[:, :5] = tokens[0, :5]
    expected = model(tokens)
    torch.testing.assert_close(model(tokens, last=2), expected[:, -2:])
    logits, prompt = model.step(tokens[:1, :5], None, 1)
    torch.testing.assert_close(logits, expected[:1, 4:5])
    for pieces in ([1] * 7, [4, 1, 2]):  # the second also shows that the first left the prompt's state alone
        state, parts = prompt, []
        for piece in tokens[:, 5:].split(pieces, dim=1):
            logits, state = model.step(piece, state)
            parts.append(logits)
        torch.testing.assert_close(torch.cat(parts, 1), expected[:, 5:])


@pytest.mark.parametrize(
    ("mixer", "conv", "carried"),
    [(Stepping, 0, 16), (Stepping, 4, 4 * 16), (Bare, 0, 9 * 16), (Attention, 0, 2 * 9 * 16), (MIXERS[-1], 0, 6 * 16)],
)
def test_the_state_holds_only_what_is_carried(mixer, conv, carried):
    assert numbers(decoder(mixer, conv=conv).step(torch.randint(10, (1, 9)))[1]) == 2 * carried


def test_mixers_take_turns_and_get_what_they_name():
    class Curious(nn.Identity):
        def __init__(self, width, layer, heads, max_length, rotary):
            super().__init__()
            self.got = width, layer, heads, max_length, rotary

    model = GPT(10, 7, layers=5, width=16, positions="rotary", mixers=[partial(Curious, heads=8), Bare])
    assert [block.attn.got for block in model.h[::2]] == [(16, layer, 8, 7, True) for layer in range(3)]
    for block in model.h[1::2]:
        assert block.attn.out.bias.eq(0.25).all()
        assert block.attn.out.weight.std() > 0.1


@pytest.mark.parametrize("mixers", [None, [partial(Attention)]])
@pytest.mark.parametrize(("settings", "total"), [({}, 80.577992), ({"tied": True, "position_std": 0.02}, 80.107219)])
def test_a_seed_gives_the_weights_that_stored_runs_began_with(mixers, settings, total):
    torch.manual_seed(3)
    weights = GPT(10, 16, 2, 16, 2, mixers=mixers, **settings).state_dict()
    assert float(sum(weight.double().sum() for weight in weights.values())) == pytest.approx(total, abs=1e-5)


def test_a_mixer_can_be_replaced_after_construction():
    model, tokens = decoder(), torch.randint(10, (2, 6))
    model.h[0].attn, model.h[1].attn = Counted(16).double(), Cached(16).double()
    _, state = model.step(tokens[:, :4])
    torch.testing.assert_close(model.step(tokens[:, 4:], state)[0], model(tokens, last=2))


def test_a_block_and_attention_can_be_used_alone():
    attention, x = CausalSelfAttention(16, 2, 0.0, True), torch.randn(2, 6, 16)
    for module in (attention, Block(attention, 16, 32, 0.0, "tanh")):
        past = []
        module(x[:, :4], 1, past)
        torch.testing.assert_close(module(x[:, 4:], 2, past), module(x, 2))


def test_the_short_convolution_equals_torchs():
    conv, x = decoder(conv=4).h[0].conv, torch.randn(2, 9, 16, dtype=torch.double)
    expected = x + nn.functional.conv1d(x.mT, conv.weight.T[:, None], padding=3, groups=16).mT[:, :9]
    torch.testing.assert_close(conv(x)[0], expected)
