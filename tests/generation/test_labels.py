import re
from collections import Counter

import pytest
import torch

from generation import classify, labels
from tests.generation.models import MAKERS, decoder, language_model, plain

EXAMPLES = [(f"{label} {i}", label) for label in ("a", "b", "c") for i in range(6)]


def plain_score(model, before, label):
    tokens = [model.tokenizer.start, *before.encode()]
    return sum(plain(model, tokens + list(label[:i]))[token] for i, token in enumerate(label))


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("endings", [[b"a", b"the", b"at"], [b"a", b"t"]])
def test_label_scores_equal_a_plain_forward_pass(name, endings, monkeypatch):
    monkeypatch.setattr(labels, "TOKENS_AT_ONCE", 30)
    model, texts = language_model(name), ["cat", "a hat", "rat", "t", "mat"]
    found = labels.label_scores(model, "the ", [list(t.encode()) for t in texts], [list(e) for e in endings])
    expected = [[plain_score(model, f"the {text}", ending) for ending in endings] for text in texts]
    torch.testing.assert_close(found, torch.tensor(expected))


def test_the_prompt_is_read_once_and_its_bias_is_divided_out():
    model, read = language_model(decoder(context=200)), []
    hook = model.model.wte.register_forward_pre_hook(lambda _, given: read.append(given[0].shape[1]))
    found = classify(model, ["fine", "N/A"], ["yes", "no"], [("good", "yes")], 1, "Say it.").probabilities
    hook.remove()
    prompt = "Say it.\n\nText: good\nLabel: yes\n\nText:"
    assert [length for length in read if length > 12] == [len(prompt) + 1]
    text, empty = (
        torch.stack([plain_score(model, f"{prompt} {text}\nLabel:", label) for label in (b" yes", b" no")]).exp()
        for text in ("fine", "N/A")
    )
    torch.testing.assert_close(
        found, torch.stack([text / empty / (text / empty).sum(), torch.full((2,), 0.5).double()])
    )


def test_shots_are_balanced_and_follow_the_seed_alone():
    shots = labels.choose_shots(EXAMPLES, 7, seed=1)
    assert sorted(Counter(label for _, label in shots).values()) == [2, 2, 3]
    assert shots == labels.choose_shots(EXAMPLES[::-1], 7, seed=1) != labels.choose_shots(EXAMPLES, 7, seed=2)
    with pytest.raises(ValueError, match="only 18"):
        labels.choose_shots(EXAMPLES, 19, seed=1)


def test_too_many_examples_are_refused_with_the_number_that_fits():
    model = language_model(decoder(context=120))
    with pytest.raises(ValueError, match="18 examples do not fit") as refusal:
        classify(model, ["text"], "abc", EXAMPLES, 18)
    fitting = int(re.search(r"(\d+) would", str(refusal.value))[1])
    assert classify(model, ["text"], "abc", EXAMPLES, fitting).cut == []
    with pytest.raises(ValueError, match=f"; {fitting} would"):
        classify(model, ["text"], "abc", EXAMPLES, fitting + 1)
    with pytest.raises(ValueError, match="even with no examples"):
        classify(model, ["text"], "abc", instruction="long " * 30)


def test_a_long_text_is_cut_and_counted():
    model = language_model(decoder(context=60))
    found = classify(model, ["short", "x" * 100, "x" * 100 + " and more"], "ab")
    assert found.cut == [1, 2]
    torch.testing.assert_close(found.probabilities[1], found.probabilities[2])
