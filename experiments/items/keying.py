"""Which way an item points, according to an entailment model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from experiments.items.meaning import Entry, Space
from experiments.items.records import AGREES, DISAGREES, POSITIVE, REVERSED, UNSURE, Construct, Judge

SURE = 3.0  # the direction, in logits, from which the judge counts as sure
EXAMPLES_A_KEY = 1  # that an item is compared with: the nearest
NAME_WEIGHT = 0.5  # beside 1 for the examples, and 1 for the definition


@dataclass(frozen=True)
class Keying:
    judge: Judge
    space: Space

    def directions(self, entries: Sequence[Entry]) -> np.ndarray:
        """Above zero where an item entails its construct's high end and contradicts the low one."""
        return _directions(self.judge, [entry.text for entry in entries], list(map(self._nearest_examples, entries)))

    def _nearest_examples(self, entry: Entry) -> Construct:
        construct = entry.construct
        if not construct.examples:
            return construct
        examples = list(construct.examples.items())
        ranked = [examples[i] for i in np.argsort(-(self.space.examples[construct.name] @ entry.vector))]
        by_key = ([pair for pair in ranked if pair[1] == keyed][:EXAMPLES_A_KEY] for keyed in (POSITIVE, REVERSED))
        return replace(construct, examples=dict(pair for pairs in by_key for pair in pairs))


def key_of(direction: float) -> str:
    return POSITIVE if direction > 0 else REVERSED


def verdict(direction: float, keyed: str) -> str:
    if abs(direction) < SURE:
        return UNSURE
    return AGREES if key_of(direction) == keyed else DISAGREES


def with_keyed_examples(judge: Judge | None, construct: Construct) -> Construct:
    """An example with no key is positive, unless the judge is sure that it is not."""
    unkeyed = [text for text, keyed in construct.examples.items() if not keyed]
    known = [(text, keyed) for text, keyed in construct.examples.items() if keyed]
    against = replace(construct, examples=dict(known[: 2 * EXAMPLES_A_KEY]))
    directions = _directions(judge, unkeyed, [against] * len(unkeyed)) if judge else np.zeros(len(unkeyed))
    proposed = {text: REVERSED if own <= -SURE else POSITIVE for text, own in zip(unkeyed, directions, strict=True)}
    return replace(construct, examples={**construct.examples, **proposed})


def _directions(judge: Judge, texts: Sequence[str], constructs: Sequence[Construct]) -> np.ndarray:
    weighted = list(map(_hypotheses, texts, constructs))
    pairs = [(text, hypothesis) for text, own in zip(texts, weighted, strict=True) for hypothesis, _ in own]
    scores = iter(judge(pairs) if pairs else [])
    return np.array([sum(weight * next(scores) for _, weight in own) for own in weighted], float)


def _hypotheses(item: str, construct: Construct) -> list[tuple[str, float]]:
    """Statements of the high end with weights above zero, and of the low end with weights below."""
    i, my = ("You", "Your") if re.match(r"Your?\b", item) else ("I", "My")  # in the item's own person
    sources: list[tuple[float, list[str], list[str]]] = []  # each one's weight, and its statements of the two ends
    if construct.examples:
        high, low = ([text for text, own in construct.examples.items() if own == key] for key in (POSITIVE, REVERSED))
        sources.append((1.0, high, low))
    if construct.noun:
        sources.append((NAME_WEIGHT, [f"{my} {construct.noun} is high."], [f"{my} {construct.noun} is low."]))
    if gloss := re.split(r"\.\s", construct.gloss)[0]:
        had = f"a habit of {gloss}" if re.match(r"\w+ing\b", gloss) else gloss
        sources.append((1.0, [f"{i} have {had}."], [f"{i} lack {had}."]))
    total = sum(weight for weight, _, _ in sources)
    return [
        (text, sign * weight / total / len(texts))
        for weight, high, low in sources
        for sign, texts in ((1, high), (-1, low))
        for text in texts
    ]
