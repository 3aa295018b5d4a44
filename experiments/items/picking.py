"""Picking a varied list from a model's drafts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from experiments.items import wording
from experiments.items.keying import Keying, verdict
from experiments.items.meaning import ROUNDING, Entry, Space, neighbours
from experiments.items.options import REDUNDANT
from experiments.items.records import DISAGREES, REVERSED, Candidate, Dropped

CLEAR = 10.0  # the direction, in logits, beyond which a draft gains nothing
SHORT = 8  # words
REWORDED = 0.55  # the cosine from which one item may be another in other words
JUDGED_AT_ONCE = 3
EXAMPLE, EXCLUDED, DUPLICATE = "copy of an example", "excluded", "duplicate"
NEARLY = {EXAMPLE: "near-copy of an example", EXCLUDED: "near-copy of an excluded item", DUPLICATE: "near-duplicate"}


class Weights(NamedTuple):
    """What is added to a draft's fit, the first, or taken off it. They were chosen on the benchmark's tuning facets."""

    typical: float = 0.6  # times the cosine with the mean of its keying's drafts, as a model's slips are scattered
    example: float = 0.4  # times the cosine with the nearest example
    flag: float = 0.05  # for each flag
    surprise: float = 0.3  # for each nat a token
    length: float = 0.025  # for each word past SHORT
    doubt: float = 0.05  # for each logit by which its direction falls short of CLEAR
    name: float = 0.1  # if it holds the construct's name
    copy: float = 0.3  # if it is redundant with an example or an earlier pick, and a part of it from REWORDED on
    likeness: float = 0.5  # times the cosine with the nearest earlier pick
    word: float = 0.1  # times the square of the number of earlier picks that have one of its words


WEIGHTS = Weights()


class Variety:
    """What each entry would cost a list, for being like those that are in it (maximal marginal relevance)."""

    def __init__(self, entries: Sequence[Entry], weights: Weights = WEIGHTS) -> None:
        self.weights, self.vectors = weights, np.stack([entry.vector for entry in entries])
        self.likeness, self.nearest = np.zeros(len(entries)), np.zeros(len(entries), int)
        self._stems = [wording.stems(entry.text) for entry in entries]
        self._having: dict[str, list[int]] = defaultdict(list)
        for place, stems in enumerate(self._stems):
            for stem in stems:
                self._having[stem].append(place)
        self._uses = Counter(dict.fromkeys(wording.HOW_OFTEN, -1))  # two items may share one of these
        self._repeats = np.zeros(len(entries))

    @property
    def costs(self) -> np.ndarray:
        weights = self.weights
        copies = weights.copy * _redundancy(self.likeness)
        return weights.likeness * self.likeness + copies + weights.word * self._repeats**2

    def add(self, place: int) -> None:
        cosines = self.vectors @ self.vectors[place] + ROUNDING
        self.nearest[cosines > self.likeness] = place
        self.likeness = np.maximum(self.likeness, cosines)
        for stem in self._stems[place]:
            self._uses[stem] += 1
            self._repeats[self._having[stem]] = np.maximum(self._repeats[self._having[stem]], self._uses[stem])


class Known:
    """The texts that a draft must not copy."""

    def __init__(self, space: Space, excluded: Sequence[str]) -> None:
        self._texts: list[tuple[str, str]] = []  # each after what it is
        self._vectors: list[np.ndarray] = []
        for name, vectors in space.examples.items():
            self.add(EXAMPLE, space.constructs[name].examples, vectors)
        if excluded:
            self.add(EXCLUDED, excluded, space.embed(excluded))

    def add(self, what: str, texts: Iterable[str], vectors: Iterable[np.ndarray]) -> None:
        self._texts += [(what, text) for text in texts]
        self._vectors.extend(vectors)

    def by_key(self) -> dict[str, tuple[str, str]]:
        return {wording.key(text): (what, text) for what, text in self._texts}

    def copied(self, entries: Sequence[Entry], near: float) -> list[tuple[str, str] | None]:
        """For each entry, the kind and the text that it is a near-copy of, if any."""
        if not self._texts:
            return [None] * len(entries)
        nearest = neighbours(np.array([entry.vector for entry in entries]), near, np.stack(self._vectors))
        return [self._texts[found[0][0]] if found else None for found in nearest]


class Pool:
    """One construct's drafts."""

    def __init__(
        self, space: Space, keying: Keying | None, known: Known, near: float, weights: Weights = WEIGHTS
    ) -> None:
        self.space, self.keying, self.known, self.near, self.weights = space, keying, known, near, weights
        self.entries: list[Entry] = []
        self._seen = known.by_key()
        self._dropped: list[Dropped] = []
        self._directions: dict[Entry, float] = {}

    def add(self, drafts: Iterable[Candidate]) -> None:
        passed = []
        for draft in drafts:
            key, noun = wording.key(draft.text), self.space.constructs[draft.construct or ""].noun
            if key in self._seen:
                self._drop(draft, *self._seen[key])
            elif fault := wording.fault(draft.text):
                self._drop(draft, fault)
            elif wording.restates(draft.text, noun):
                self._drop(draft, wording.RESTATES)
            else:
                self._seen[key] = (DUPLICATE, draft.text)
                passed.append(draft)
        entries = self.space.place(passed)
        for entry, copied in zip(entries, self.known.copied(entries, self.near), strict=True):
            if copied:
                self._drop(entry.candidate, NEARLY[copied[0]], copied[1])
            else:
                self.entries.append(entry)

    def _drop(self, draft: Candidate, reason: str, like: str = "") -> None:
        self._dropped.append(Dropped(draft.construct or "", draft.text, draft.keyed, reason, like))

    def pick(self, shares: Mapping[str, int]) -> tuple[list[Entry], list[Dropped]]:
        """Up to each keying's share, and all the others. The judge reads only drafts that could be the next pick."""
        if not self.entries:
            return [], list(self._dropped)
        entries, left, picked = self.entries, dict(shares), []
        variety, merits = Variety(entries, self.weights), np.array(list(map(self._merit, entries)))
        keys = np.array([entry.keyed for entry in entries])
        typical = self.weights.typical * _typicality(variety.vectors, keys)
        while True:
            is_open = np.isin(keys, [keyed for keyed, share in left.items() if share]) & (variety.likeness < self.near)
            scores = np.where(is_open, merits + typical - variety.costs, -np.inf)
            best = [int(i) for i in np.argsort(-scores, kind="stable")[:JUDGED_AT_ONCE] if scores[i] > -np.inf]
            if not best:
                break
            if self.keying and entries[best[0]] not in self._directions:
                self._judge(self.keying, [entries[i] for i in best if entries[i] not in self._directions])
                merits[best] = [self._merit(entries[i]) for i in best]
                continue
            picked.append(entries[best[0]])
            left[entries[best[0]].keyed] -= 1
            merits[best[0]] = -np.inf
            variety.add(best[0])
        return picked, self._dropped + self._passed_over(set(picked), variety)

    def _judge(self, keying: Keying, entries: list[Entry]) -> None:
        for entry, direction in zip(entries, keying.directions(entries), strict=True):
            entry.check = verdict(direction, entry.keyed)
            self._directions[entry] = -direction if entry.keyed == REVERSED else direction

    def _merit(self, entry: Entry) -> float:
        """Until the judge has read a draft, it is taken to be clear."""
        if entry.check == DISAGREES:
            return -np.inf
        weights = self.weights
        merit = entry.fit - weights.flag * len(entry.flags) - weights.surprise * entry.candidate.surprise
        merit -= weights.example * entry.likeness + weights.length * max(0, len(entry.text.split()) - SHORT)
        merit -= weights.doubt * max(0.0, CLEAR - self._directions.get(entry, CLEAR))
        if wording.names(entry.text, entry.construct.noun):
            merit -= weights.name
        return merit - weights.copy * float(_redundancy(entry.likeness))

    def _passed_over(self, picked: set[Entry], variety: Variety) -> list[Dropped]:
        dropped = []
        for entry, likeness, nearest in zip(self.entries, variety.likeness, variety.nearest, strict=True):
            if entry in picked:
                continue
            reason, like = "ranked lower", ""
            if entry.check == DISAGREES:
                reason = "keying disagrees"
            elif likeness >= self.near:
                reason, like = NEARLY[DUPLICATE], self.entries[nearest].text
            dropped.append(Dropped(entry.construct.name, entry.text, entry.keyed, reason, like))
        return dropped


def _redundancy(cosines: np.ndarray | float) -> np.ndarray:
    return np.asarray(np.interp(cosines, (REWORDED, REDUNDANT), (0, 1)))


def _typicality(vectors: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each vector's cosine with the mean of those that have its key."""
    cosines = np.zeros(len(vectors))
    for keyed in set(keys):
        mean = vectors[keys == keyed].mean(0)
        cosines[keys == keyed] = vectors[keys == keyed] @ mean / max(np.linalg.norm(mean), 1e-9)
    return cosines
