"""What the steps hand to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np


class Embedder(Protocol):
    def __call__(self, texts: Sequence[str], /) -> np.ndarray:
        """One vector of length 1 for each text."""


@dataclass(frozen=True)
class Construct:
    name: str
    examples: Mapping[str, str] = field(default_factory=dict)  # each item's keying, or ""
    definition: str = ""


class Candidate(NamedTuple):
    text: str
    construct: str | None = None  # None stands for the nearest
    keyed: str = ""
    surprise: float = 0.0  # nats a token, under the model that drew it


class Item(NamedTuple):
    construct: str
    item: str
    keyed: str
    fit: float | None
    nearest_example: str
    flags: str


class Dropped(NamedTuple):
    construct: str
    item: str
    keyed: str
    reason: str
    similar_to: str = ""
