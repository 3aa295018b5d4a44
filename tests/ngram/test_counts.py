import math
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ngram import NGram, fit, fitting

SIZE = 4
texts = st.lists(st.integers(0, SIZE - 2), min_size=2, max_size=40)  # the last token is never seen


def examples(text):
    return torch.tensor([[-1, *text[:-1]]]), torch.tensor([text])


def by_definition(text, before, token, order, weight):
    probability = 1 / SIZE
    for length in range(min(order - 1, len(before)) + 1):
        context = before[len(before) - length :]
        if after := [text[i] for i in range(length, len(text)) if text[i - length : i] == context]:
            share = weight(length, len(after))
            probability = share * after.count(token) / len(after) + (1 - share) * probability
    return probability


@pytest.mark.parametrize("smoothing", ["none", "jelinek_mercer"])
@given(texts, texts, st.lists(st.integers(0, SIZE - 1), min_size=1, max_size=8), st.integers(1, 5))
def test_it_equals_a_brute_force_count(smoothing, text, held_out, asked, order):
    model = NGram(SIZE, order, smoothing)
    fit(model, examples(text), examples(held_out))

    def weight(length, seen):
        return 1 if smoothing == "none" else float(model.weights[length, int(math.log2(seen))])

    expected = [
        [by_definition(text, asked[: i + 1], token, order, weight) for token in range(SIZE)] for i in range(len(asked))
    ]
    tokens = torch.tensor([asked])
    torch.testing.assert_close(model(tokens)[0].exp(), torch.tensor(expected, dtype=torch.float64))
    torch.testing.assert_close(
        model.log_likelihoods(tokens, tokens), model(tokens).gather(2, tokens[..., None])[..., 0]
    )
    assert smoothing == "none" or model(tokens).isfinite().all()


def test_chunks_and_searching_change_no_count(monkeypatch):
    text, models = random.Random(0).choices(range(SIZE), k=500), [NGram(SIZE, 4), NGram(SIZE, 4)]
    fit(models[0], examples(text))
    monkeypatch.setattr(fitting, "CHUNK", 7)
    monkeypatch.setattr(fitting, "DIRECT", 0)
    fit(models[1], examples(text))
    torch.testing.assert_close(*(model.state_dict() for model in models))


def test_fitted_weights_beat_every_fixed_one_on_the_held_out_text():
    rng, model = random.Random(0), NGram(SIZE, 5)
    text, held_out = (
        examples([token for word in rng.choices([[0, 1, 2], [0, 0], [3, 1]], k=k) for token in word])
        for k in (60, 2000)
    )
    fit(model, text, held_out)
    fitted = model.log_likelihoods(*held_out).sum()
    for weight in (0.1, 0.3, 0.5, 0.7, 0.9, 0.99):
        model.weights.fill_(weight)
        assert model.log_likelihoods(*held_out).sum() < fitted
