"""What training tells whoever is watching, in this process or through a pipe."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Tick:
    title: str
    epoch: float  # done so far
    epochs: int
    loss: float
    test: str | None  # the leading test score, after the last whole epoch


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Warned:
    text: str


@dataclass(frozen=True)
class Ended:
    title: str
    runs: list[Path]
    error: str | None = None


Event = Tick | Note | Warned | Ended
Emit = Callable[[Event], None]
