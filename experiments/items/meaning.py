"""Where items lie among the constructs, by the cosines of their embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from data.sheets.rows import tidy
from experiments.items import wording
from experiments.items.options import REDUNDANT
from experiments.items.records import Candidate, Construct, Embedder, Item

NAME_WEIGHT = 5  # how many examples a construct's name and definition count as
LOW_FIT = 0.3
MOST_NEIGHBOURS = 3
ROUNDING = 1e-5  # is added to cosines, so that equal texts reach 1
BLOCK = 256  # rows compared at once, which keeps memory in line with the number of items


@dataclass(eq=False)
class Entry:
    """A candidate, and what has been found out about it so far."""

    candidate: Candidate
    construct: Construct
    vector: np.ndarray
    fit: float
    rival: str  # a construct that it fits better, or ""
    example: str  # the nearest of its construct's
    likeness: float  # to that example
    keyed: str
    check: str = ""  # the judge's verdict on its key
    flags: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self.candidate.text

    @property
    def shown(self) -> str:
        return self.candidate.typed or self.text

    @property
    def is_stray(self) -> bool:
        return bool(self.rival) or self.fit < _least_fit(self.construct)

    @property
    def item(self) -> Item:
        flags = [*self.flags, "keying unchecked"] if self.keyed and not self.check else self.flags
        fit = round(self.fit, 3)
        return Item(self.construct.name, self.shown, self.keyed, fit, self.example, "; ".join(flags), self.check)


class Space:
    def __init__(self, embed: Embedder, constructs: Sequence[Construct]) -> None:
        self.embed, self.constructs = embed, {construct.name: construct for construct in constructs}
        self.examples = {own.name: embed(list(own.examples)) for own in constructs if own.examples}
        self._targets = np.stack([self._target(construct) for construct in constructs])

    def _target(self, construct: Construct) -> np.ndarray:
        """The mean direction of the examples, and of the name with the definition."""
        parts = list(self.examples.get(construct.name, []))
        if not parts or construct.noun or construct.definition:
            described = ": ".join(filter(None, [construct.name, construct.definition]))
            parts.append(NAME_WEIGHT * self.embed([described])[0])
        mean = np.mean(parts, 0)
        return mean / max(np.linalg.norm(mean), 1e-9)

    def place(self, candidates: Sequence[Candidate]) -> list[Entry]:
        if not candidates:
            return []
        return list(map(self._entry, candidates, self.embed([one.text for one in candidates])))

    def _entry(self, candidate: Candidate, vector: np.ndarray) -> Entry:
        fits = dict(zip(self.constructs, (self._targets @ vector).tolist(), strict=True))
        nearest = max(fits, key=fits.__getitem__)
        construct = self.constructs[nearest if candidate.construct is None else candidate.construct]
        fit, example, likeness = fits[construct.name], "", 0.0
        if construct.examples:
            cosines = self.examples[construct.name] @ vector
            example, likeness = list(construct.examples)[cosines.argmax()], float(cosines.max()) + ROUNDING
        rival = nearest if fits[nearest] > max(fit, _least_fit(self.constructs[nearest])) else ""
        entry = Entry(candidate, construct, vector, fit, rival, example, likeness, candidate.keyed)
        entry.flags = wording.flags(candidate.text)
        if rival:
            entry.flags.append(f"nearer to {rival}")
        if fit < _least_fit(construct):
            entry.flags.append("low fit")
        return entry


def _least_fit(construct: Construct) -> float:
    """Even good items lie far from a name and a definition alone."""
    return LOW_FIT if construct.examples else -1


def neighbours(
    vectors: np.ndarray, least: float, others: np.ndarray | None = None
) -> Iterator[list[tuple[int, float]]]:
    """For each vector, the nearest few of `others`, or of the other vectors, that have a cosine of `least` or more.

    Each is a place and its cosine, the nearest first.
    """
    for start in range(0, len(vectors), BLOCK):
        block = vectors[start : start + BLOCK] @ (vectors if others is None else others).T + ROUNDING
        if others is None:
            np.fill_diagonal(block[:, start:], -1)
        for cosines in block:
            found = np.flatnonzero(cosines >= least)
            nearest = found[np.argsort(-cosines[found], kind="stable")[:MOST_NEIGHBOURS]]
            yield [(int(place), float(cosines[place])) for place in nearest]


def flag_redundant(entries: Sequence[Entry], near: float) -> None:
    """Names the example and the other entries that each is redundant with."""
    least = min(REDUNDANT, near)
    for entry, found in zip(entries, neighbours(np.array([entry.vector for entry in entries]), least), strict=True):
        alike = [(f'{entries[i].candidate.id} "{tidy(entries[i].shown)}"'.lstrip(), cosine) for i, cosine in found]
        if entry.likeness >= least:
            alike.append((f'the example "{entry.example}"', entry.likeness))
        entry.flags += [f"redundant with {other}{' (near-copy)' if cosine >= near else ''}" for other, cosine in alike]
