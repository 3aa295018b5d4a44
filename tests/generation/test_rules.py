import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from generation import Rule, draw, rules

# Small whole numbers tie often, and give nuclei whose mass is exactly p.
counts = st.lists(st.integers(0, 4), min_size=1, max_size=12).filter(any)


def logs(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype).log()


def defined(weights, power, k, p):
    """Equations 12 to 14 in exact arithmetic, at the temperature 1 / power."""
    sharpened = [Fraction(weight) ** power for weight in weights]
    order = sorted(range(len(weights)), key=lambda i: (-weights[i], i))[:k]
    total = sum(sharpened[i] for i in order)
    nucleus = next(order[:n] for n in range(1, len(order) + 1) if sum(sharpened[i] for i in order[:n]) >= p * total)
    return [float(weight / sum(sharpened[j] for j in nucleus)) * (i in nucleus) for i, weight in enumerate(sharpened)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shortlist", [1, 1024])
@given(counts, st.integers(1, 3), st.none() | st.integers(1, 14), st.fractions(Fraction(1, 8), 1, max_denominator=8))
def test_every_rule_equals_its_definition(dtype, shortlist, weights, power, k, p):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rules, "SHORTLIST", shortlist)
        found = Rule(1 / power, k, float(p))(torch.stack([logs(weights, dtype), logs(weights[::-1], dtype)]))
    for row, own in zip(found.tolist(), (weights, weights[::-1]), strict=True):
        assert row == pytest.approx(defined(own, power, k, p), abs=1e-6)


@pytest.mark.parametrize(("p", "kept"), [(1e-9, 1), (0.5, 1), (0.75, 2), (0.75001, 3), (0.875, 3), (1, 4)])
def test_the_nucleus_ends_where_its_mass_reaches_p(p, kept):
    found = Rule(top_p=p)(logs([0.5, 0.25, 0.125, 0.125], torch.float32))
    assert (found > 0).tolist() == [i < kept for i in range(4)]


def test_a_nucleus_larger_than_the_shortlist_beside_a_small_one():
    logits = torch.randn(2, 20_000, generator=torch.Generator().manual_seed(0)) * torch.tensor([[0.1], [9.0]])
    ordered = logits.double().softmax(-1).sort(descending=True).values
    expected = (ordered.cumsum(-1) < 0.9).sum(-1) + 1
    assert expected[0] > 8 * rules.SHORTLIST > 100 > expected[1]
    assert Rule(top_p=0.9)(logits).count_nonzero(-1).tolist() == expected.tolist()


@given(counts)
def test_greedy_has_one_meaning_under_ties(weights):
    expected = [float(i == weights.index(max(weights))) for i in range(len(weights))]
    for rule in (Rule(temperature=0), Rule(top_k=1), Rule(top_p=1e-9), Rule(math.inf, 1), Rule(0, 3, 0.5)):
        assert rule(logs(weights)).tolist() == expected


@given(counts, st.sampled_from([1e-30, 5e-324]), st.sampled_from([1e300, math.inf]))
def test_extreme_temperatures_reach_their_limits(weights, cold, hot):
    logits = 100 * logs(weights, torch.float32) - 50
    for temperature, kept in ((cold, [w == max(weights) for w in weights]), (hot, [w > 0 for w in weights])):
        assert Rule(temperature)(logits).tolist() == pytest.approx([each / sum(kept) for each in kept])


@given(counts, st.sampled_from([0.0, 1 - 2**-53]) | st.floats(0, 1, exclude_max=True))
def test_no_draw_lands_on_an_impossible_token(weights, uniform):
    assert weights[draw(Rule()(logs([weights])), torch.tensor([uniform], dtype=torch.float64))]


@pytest.mark.parametrize(
    ("name", "value"),
    [("temperature", -1), ("temperature", math.nan), ("top_k", 0), ("top_k", 1.5), ("top_p", 0), ("top_p", 1.1)],
)
def test_a_value_out_of_range_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        Rule(**{name: value})
