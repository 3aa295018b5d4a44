import math
from collections import Counter

import pytest
import torch
from torch import nn

from generation import LanguageModel, Rule, decoding, reading, scoring
from tests.generation.models import CONTEXT, MAKERS, SIZE, counted, language_model, plain

every_model = pytest.mark.parametrize("name", MAKERS)
STORY = "the cat sat on a hat, and the rat ate the mat that the cat sat on"


class Scripted(nn.Module):
    """Says these tokens, whatever the prompt."""

    def __init__(self, tokens):
        super().__init__()
        self.tokens = tokens

    def step(self, tokens, state, last):
        place = state or 0
        return torch.eye(SIZE)[self.tokens[place]].log().expand(len(tokens), 1, -1), place + 1


@pytest.mark.sampled
@every_model
@pytest.mark.parametrize("prompt", ["", "the cat sat on the", STORY])
def test_caches_and_states_equal_the_plain_pass(name, prompt, monkeypatch):
    monkeypatch.setattr(reading, "TOKENS_AT_ONCE", 7)
    model = language_model(name)
    stops = [*"aeiou", *map(chr, range(24))]  # so that rows leave the batch at different steps
    samples = model.generate(prompt, temperature=1, top_p=1, max_new_tokens=12, samples=6, stop=stops)
    assert len({len(sample.token_ids) for sample in samples}) > 1
    start = model.encode(prompt).tolist() or [model.tokenizer.start]
    for sample in samples:
        ids = sample.token_ids
        expected = sum(plain(model, start + ids[:i])[token] for i, token in enumerate(ids))
        assert sample.logprob == pytest.approx(float(expected), abs=1e-9)
    torch.testing.assert_close(model.next(prompt), plain(model, start))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temperature": 0}, [1, 0, 0, 0]),
        ({}, [4, 2, 1, 1]),
        ({"top_k": 3}, [4, 2, 1, 0]),
        ({"top_p": 0.75}, [4, 2, 0, 0]),
        ({"temperature": 0.5}, [16, 4, 1, 1]),
        ({"temperature": math.inf}, [1, 1, 1, 1]),
        ({"temperature": 0.5, "top_k": 3, "top_p": 0.95}, [16, 4, 0, 0]),
    ],
)
def test_many_samples_follow_the_defined_distribution(settings, expected):
    model, draws = language_model(counted(b"_aaaabbcd", order=1, smoothing="none")), 3000
    samples = model.generate(**{"temperature": 1, "top_p": 1} | settings, max_new_tokens=2, samples=draws)
    found = Counter(sample.text for sample in samples)
    shares = {letter: weight / sum(expected) for letter, weight in zip("abcd", expected, strict=True)}
    pairs = {first + second: shares[first] * shares[second] for first in shares for second in shares}
    assert found.keys() <= pairs.keys()
    for pair, share in pairs.items():
        assert abs(found[pair] - draws * share) <= 4 * math.sqrt(draws * share * (1 - share))


def test_a_sample_depends_on_its_seed_and_number_alone(monkeypatch):
    model = language_model("gpt-learned")
    five = model.generate("a", samples=5, seed=3, max_new_tokens=8)
    assert len({sample.text for sample in five}) == 5
    assert model.generate("a", seed=4, max_new_tokens=8)[0].text not in {sample.text for sample in five}
    monkeypatch.setattr("generation.model.batches", lambda *_: [range(2), range(2, 3)])
    again = model.generate("a", samples=3, seed=3, max_new_tokens=8)
    assert [sample.token_ids for sample in again] == [sample.token_ids for sample in five[:3]]


def test_batches_cover_every_sample_once():
    _, reading = language_model("gpt-learned").read([1, 2, 3])
    batches = list(decoding.batches(100, 50_257, reading, 3, 20))
    assert len(batches) > 1 and [i for batch in batches for i in batch] == list(range(100))


@pytest.mark.parametrize(
    ("said", "stop", "text", "drawn"),
    [
        ("né 😀".encode(), [], "né 😀", 8),
        ("né 😀".encode()[:-1], [], "né \ufffd", 7),
        (b"one <en <end> two", ["<end>"], "one <en ", 13),
        (b"one <en", ["<end>"], "one <en", 7),
        (b"abcd", ["c", "bc"], "a", 3),
    ],
)
def test_the_stream_equals_the_text_and_ends_before_a_stop(said, stop, text, drawn):
    pieces = []
    [sample] = language_model(Scripted(said)).sample("", Rule(), len(said), stop=stop, on_text=pieces.append)
    assert "".join(pieces) == sample.text == text
    assert sample.token_ids == list(said[:drawn])


def test_the_end_token_ends_a_sample():
    model = language_model(Scripted([*b"hi", 256, *b"more"]))
    model.tokenizer.end = 256
    [sample] = model.generate()
    assert (sample.text, sample.token_ids, sample.stop) == ("hi", [*b"hi", 256], "")


@pytest.mark.sampled
@every_model
@pytest.mark.parametrize("length", [1, CONTEXT, CONTEXT + 1, 2 * CONTEXT, len(STORY)])
def test_perplexity_scores_every_token_once(name, length, monkeypatch):
    monkeypatch.setattr(scoring, "LOGITS_AT_ONCE", 25 * SIZE)
    model = language_model(name)
    tokens = [model.tokenizer.start, *STORY[:length].encode()]
    window = CONTEXT if name.startswith(("gpt", "attention", "stepless")) else math.inf
    loss = 0.0
    for place in range(1, length + 1):
        start = next(start for start in range(0, place, CONTEXT // 2) if place - start <= window)
        loss -= float(plain(model, tokens[start:place])[tokens[place]]) / length
    score = model.perplexity(STORY[:length])
    assert (score.tokens, score.impossible) == (length, None)
    assert (score.perplexity, score.bits_per_byte) == pytest.approx((math.exp(loss), loss / math.log(2)))


def test_zero_probability_is_placed():
    score = language_model(counted(smoothing="none")).perplexity("the cat sat on the matter")
    assert (score.perplexity, score.impossible) == (math.inf, 22)


@pytest.mark.parametrize("wrong", [{"samples": 0}, {"seed": -1}, {"max_new_tokens": -1}, {"stop": ""}])
def test_wrong_arguments_are_refused_by_name(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        language_model("gru").generate(**wrong)


@pytest.mark.gpu
@every_model
def test_a_gpu_gives_the_same(name):
    model = language_model(name)
    samples, score = model.generate("the", samples=4, max_new_tokens=30, stop="e"), model.perplexity(STORY)
    moved = LanguageModel(model.model, model.tokenizer, CONTEXT, "cuda")
    again = moved.generate("the", samples=4, max_new_tokens=30, stop="e")
    assert [sample.token_ids for sample in again] == [sample.token_ids for sample in samples]
    assert moved.perplexity(STORY).loss == pytest.approx(score.loss)
