"""The IPIP-NEO-300 as a JSON list of objects with `text`, `domain` (N, E, O, A or C), `facet` (1 to 6) and `keyed`
(plus or minus)."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

DOMAINS = {"N": "neuroticism", "E": "extraversion", "O": "openness", "A": "agreeableness", "C": "conscientiousness"}
FACETS = {  # in order, each with a model-written definition
    "N": {
        "anxiety": "the tendency to feel tense and afraid, and to expect that things will go wrong",
        "anger": "the tendency to feel annoyed or enraged when things do not go one's way",
        "depression": "the tendency to feel sad, hopeless and discouraged about oneself",
        "self-consciousness": "the tendency to feel shy and embarrassed, and to fear what others think",
        "immoderation": "the tendency to give in to cravings and urges despite the cost",
        "vulnerability": "the tendency to feel helpless and confused under pressure",
    },
    "E": {
        "friendliness": "the tendency to like other people and to form warm ties quickly",
        "gregariousness": "the tendency to seek company and to enjoy being in groups",
        "assertiveness": "the tendency to speak out, take the lead and direct others",
        "activity level": "the tendency to lead a busy life at a fast pace",
        "excitement-seeking": "the tendency to need thrills, risks and strong stimulation",
        "cheerfulness": "the tendency to feel happy, playful and optimistic",
    },
    "O": {
        "imagination": "the tendency to have a rich inner world of fantasy",
        "artistic interests": "the tendency to love beauty in art and in nature",
        "emotionality": "the tendency to feel one's emotions deeply and to be aware of them",
        "adventurousness": "the tendency to prefer new activities and places to familiar routines",
        "intellect": "the tendency to enjoy playing with ideas and solving hard problems",
        "liberalism": "the readiness to challenge authority, convention and traditional values",
    },
    "A": {
        "trust": "the tendency to assume that most people are fair, honest and well-meaning",
        "morality": "the tendency to deal with others honestly, without pretence or manipulation",
        "altruism": "the tendency to find it rewarding to help other people",
        "cooperation": "the tendency to avoid confrontation and to compromise in order to get along",
        "modesty": "the tendency not to claim to be better than other people",
        "sympathy": "the tendency to be moved by the suffering of others",
    },
    "C": {
        "self-efficacy": "confidence in one's ability to get things done well",
        "orderliness": "the tendency to keep one's things and one's days tidy and organised",
        "dutifulness": "the tendency to honour one's obligations and to follow the rules",
        "achievement-striving": "the tendency to set high goals and to work hard for success",
        "self-discipline": "the ability to start unpleasant tasks and to stay with them until they are done",
        "cautiousness": "the tendency to think through the consequences before acting",
    },
}
DEFINITIONS = {name: definition for own in FACETS.values() for name, definition in own.items()}


class Item(NamedTuple):
    text: str  # a whole sentence
    domain: str
    facet: str
    keyed: str


def read_ipip(path: Path) -> list[Item]:
    try:
        return [
            Item(
                f"I {one['text'][0].lower()}{one['text'][1:].rstrip('. ')}.",
                DOMAINS[one["domain"]],
                list(FACETS[one["domain"]])[one["facet"] - 1],
                {"plus": "positive", "minus": "reversed"}[one["keyed"]],
            )
            for one in json.loads(path.read_bytes())
        ]
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"error: cannot read {path} ({error!r}). It should hold: {__doc__}")


def halves(items: list[Item], seed: int) -> Iterator[tuple[list[Item], list[Item]]]:
    """For each facet, five items to show and five to hide. Every other facet, from the first, is for tuning."""
    rng = np.random.default_rng(seed)
    for name in DEFINITIONS:
        own = [item for item in items if item.facet == name]
        mixed = [own[i] for i in rng.permutation(len(own))]
        yield mixed[:5], mixed[5:]
