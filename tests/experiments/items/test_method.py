import itertools
import zlib

import numpy as np
import pytest

from experiments.items import method, wording
from experiments.items.drafting import Drafter
from experiments.items.method import draft, screen
from experiments.items.records import Candidate, Construct
from experiments.items.screening import Screen
from generation import Rule
from tests.generation.models import language_model

CALM = Construct("calm", {"I stay calm in a storm.": "positive", "I am calm at work.": "positive"})
ORDER = Construct("order", {"I keep my desk tidy.": "positive", "I leave my desk in a mess.": "reversed"})


def bag_of_words(texts):
    vectors = np.zeros((len(texts), 4096))
    for vector, text in zip(vectors, texts, strict=True):
        vector[[zlib.crc32(word.encode()) % 4096 for word in wording.words(text)]] = 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("I like people.", ""),
        ("When I am sad, I call a friend.", ""),
        (f"I like {' '.join('abcdefghjklmnopqrs')}.", ""),
        (f"I like {' '.join('abcdefghjklmnopqrst')}.", "more than 20 words"),
        ("I do.", "fewer than 3 words"),
        ("Do I like people?", "no full stop"),
        ("I like people. They like me.", "run-on"),
        ("I like people, I like dogs.", "run-on"),
        ("I often think of the.", "fragment"),
        ("Because I like people.", "fragment"),
        ("I like like people.", "repeats itself"),
        ("I like <b>people</b>.", "stray symbols"),
    ],
)
def test_faults(text, fault):
    assert wording.fault(text) == fault


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("I worry now and then.", []),
        ("I like people and books.", ["double-barrelled"]),
        ("I don\u2019t like people.", ["negation"]),
        ("I value individuality.", ["hard wording"]),
    ],
)
def test_flags(text, flags):
    assert wording.flags(text) == flags


def test_screening_drops_flags_and_ranks():
    sieve = Screen(bag_of_words, [CALM, ORDER], ["I breathe slowly."], near=0.9)
    reasons = {
        "i stay CALM in a storm": "copy of an example",
        "I stay calm in a bad storm.": "near-copy of an example",
        "I breathe slowly.": "excluded",
        "I am calm when I am at home.": "near-duplicate",
        "Calm.": "fewer than 3 words",
    }
    kept = ["I am calm at home.", "I tidy my desk daily."]
    items = screen(sieve, [Candidate(text, "calm", "positive") for text in [*reasons, *kept[::-1]]])
    assert {one.item: one.reason for one in sieve.dropped} == reasons
    assert [item.item for item in items] == kept and items[0].fit > items[1].fit
    assert items[0].nearest_example == "I am calm at work."
    assert [item.flags for item in items] == ["keying unchecked", "nearer to order; low fit; keying unchecked"]


def test_a_code_for_a_name_does_not_pull_the_fit():
    fits = [
        screen(Screen(bag_of_words, [Construct(name, CALM.examples)], [], 0.9), [Candidate("I am calm.")])[0].fit
        for name in ("", "N1", "calm")
    ]
    assert fits[0] == fits[1] != fits[2]


def test_a_pick_gives_up_a_little_fit_for_variety():
    vectors = {
        "calm": (1, 0, 0),
        "I am one.": (0.8, 0.6, 0),
        "I am two.": (0.79, 0.5, 0.35),
        "I am far.": (0.7, -0.7, 0),
    }
    sieve = Screen(lambda texts: np.array([vectors[text] for text in texts]), [Construct("calm")], [], near=0.99)
    assert [item.item for item in screen(sieve, map(Candidate, list(vectors)[1:]), 2)] == ["I am one.", "I am far."]


def test_each_keying_is_prompted_with_varied_subsets_of_its_own_examples(monkeypatch):
    construct = Construct("c", {f"I am {keyed} {i}.": keyed for keyed in ("positive", "reversed") for i in range(7)})
    prompts = []
    monkeypatch.setattr(Drafter, "_continued", lambda _, prompt, *rest: prompts.append(prompt) or [])
    list(itertools.islice(Drafter(None, Rule(), 0).from_list(construct, "reversed"), 6))
    assert len({frozenset(prompt.splitlines()) for prompt in prompts}) > 3
    assert all(prompt.count("reversed") == 5 and "positive" not in prompt for prompt in prompts)


def test_drafting_stops_at_its_limit():
    drafter, drawn = Drafter(language_model("gru"), Rule(), 0), []  # it writes noise
    assert draft(drafter, Screen(bag_of_words, [CALM], [], 0.9), CALM, 1, drawn.append) == []
    assert method.MOST_SAMPLES_AN_ITEM <= sum(drawn) < method.MOST_SAMPLES_AN_ITEM + drawn[0]
