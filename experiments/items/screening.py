"""Dropping what is malformed or known, and picking a varied set that fits."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from experiments.items import wording
from experiments.items.records import Candidate, Construct, Dropped, Embedder, Item

LOW_FIT = 0.3
BLOCK = 256  # rows compared at once, which keeps memory in line with the number of items


class Weights(NamedTuple):
    """`scripts/items_benchmark.py --tune` compares values. All but the first are taken off an item's fit."""

    name: float = 5  # how many examples the construct's name and definition count as
    flag: float = 0.05  # for each flag
    surprise: float = 0.05  # for each nat a token
    likeness: float = 0.3  # times the cosine with the nearest item that is already picked


WEIGHTS = Weights()


class Entry(NamedTuple):
    item: Item
    vector: np.ndarray
    merit: float


class Screen:
    """Holds the candidates that have passed so far in `pool`, and the others in `dropped`.

    `near` is the cosine from which two items say the same.
    """

    def __init__(
        self,
        embed: Embedder,
        constructs: Sequence[Construct],
        excluded: Iterable[str],
        near: float,
        weights: Weights = WEIGHTS,
    ) -> None:
        self.embed, self.near, self.weights = embed, near, weights
        self.constructs = {construct.name: construct for construct in constructs}
        self.pool: list[Entry] = []
        self.picked: list[Entry] = []
        self.dropped: list[Dropped] = []
        self._examples = {c.name: embed(list(c.examples)) for c in constructs if c.examples}
        self._targets = np.stack([self._target(construct) for construct in constructs])
        self._known = [(text, "copy of an example") for c in constructs for text in c.examples]
        vectors = [self._targets[:0], *self._examples.values()]
        if excluded := list(dict.fromkeys(excluded)):
            self._known += [(text, "excluded") for text in excluded]
            vectors.append(embed(excluded))
        self._known_vectors = np.concatenate(vectors)
        self._known_keys = {wording.key(text): (text, reason) for text, reason in reversed(self._known)}

    def _target(self, construct: Construct) -> np.ndarray:
        """The mean direction of the examples, and of the name with the definition. A code such as N1 says nothing."""
        parts = list(self._examples.get(construct.name, []))
        described = ": ".join(filter(None, [construct.name, construct.definition]))
        if not parts or re.search(r"[^\W\d]{3}", described):
            parts.append(self.weights.name * self.embed([described])[0])
        return (mean := np.mean(parts, 0)) / max(np.linalg.norm(mean), 1e-9)

    def add(self, candidates: Iterable[Candidate]) -> None:
        passed = []
        for one in candidates:
            like, reason = self._known_keys.get(wording.key(one.text)) or ("", wording.fault(one.text))
            if reason:
                self.dropped.append(Dropped(one.construct or "", one.text, one.keyed, reason, like))
            else:
                passed.append(one)
        if passed:
            entries = map(self._entry, passed, self.embed([one.text for one in passed]))
            self._admit(sorted(entries, key=lambda entry: (-entry.merit, entry.item.item)))

    def _entry(self, candidate: Candidate, vector: np.ndarray) -> Entry:
        fits = dict(zip(self.constructs, (self._targets @ vector).tolist(), strict=True))
        nearest = max(fits, key=fits.__getitem__)
        name = nearest if candidate.construct is None else candidate.construct
        flags = wording.flags(candidate.text) + [f"nearer to {nearest}"] * (fits[nearest] > fits[name])
        merit = fits[name] - self.weights.flag * len(flags) - self.weights.surprise * candidate.surprise
        flags += ["low fit"] * (fits[name] < LOW_FIT) + ["keying unchecked"] * bool(candidate.keyed)
        examples = list(self.constructs[name].examples)
        example = examples[(self._examples[name] @ vector).argmax()] if examples else ""
        item = Item(name, candidate.text, candidate.keyed, round(fits[name], 3), example, "; ".join(flags))
        return Entry(item, vector, merit)

    def _admit(self, entries: list[Entry]) -> None:
        """Of items that say the same, the first stays."""
        held = self.picked + self.pool
        labels = self._known + [(entry.item.item, "duplicate") for entry in held + entries]
        vectors = np.concatenate([self._known_vectors, [entry.vector for entry in held + entries]])
        first = len(labels) - len(entries)
        stays = np.arange(len(labels)) < first
        for start in range(first, len(labels), BLOCK):
            for place, row in enumerate(vectors[start : start + BLOCK] @ vectors[: start + BLOCK].T, start):
                likeness = np.where(stays[: len(row)], row, -1)
                entry, (like, reason) = entries[place - first], labels[likeness.argmax()]
                if likeness.max() < self.near - 1e-5:
                    stays[place] = True
                    self.pool.append(entry)
                else:
                    is_same = wording.key(like) == wording.key(entry.item.item)
                    self.dropped.append(Dropped(*entry.item[:3], reason if is_same else _NEARLY[reason], like))

    def pick(self, construct: str, count: int | None = None) -> list[Item]:
        """Empties the pool of this construct's items, and returns `count` of them, or all."""
        own = [entry for entry in self.pool if entry.item.construct == construct]
        self.pool = [entry for entry in self.pool if entry.item.construct != construct]
        chosen = (
            set(range(len(own))) if count is None or count >= len(own) else _varied(own, count, self.weights.likeness)
        )
        self.picked += [own[i] for i in sorted(chosen)]
        self.dropped += [Dropped(*own[i].item[:3], "ranked lower") for i in range(len(own)) if i not in chosen]
        return [own[i].item for i in sorted(chosen)]


_NEARLY = {
    "copy of an example": "near-copy of an example",
    "excluded": "near-copy of an excluded item",
    "duplicate": "near-duplicate",
}


def _varied(entries: list[Entry], count: int, cost: float) -> set[int]:
    """Maximal marginal relevance: each pick is the best, less its likeness to the earlier ones."""
    vectors, merits = np.stack([entry.vector for entry in entries]), np.array([entry.merit for entry in entries])
    likeness, chosen = np.zeros(len(entries)), set()
    for _ in range(count):
        chosen.add(best := int((merits - cost * likeness).argmax()))
        merits[best], likeness = -np.inf, np.maximum(likeness, vectors @ vectors[best])
    return chosen
