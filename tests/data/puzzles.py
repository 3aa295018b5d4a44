"""The synthetic tasks, built from their YAML files and read as text."""

import functools
import inspect
import pkgutil
from dataclasses import dataclass

import yaml

from data import UNSCORED, Batch, Batches
from tests.data import solvers
from tests.support import ROOT

FILES = {path.stem: yaml.safe_load(path.read_text()) for path in sorted((ROOT / "conf" / "task").glob("*.yaml"))}
NAMES = [name for name, file in FILES.items() if "tokenizer" not in file]


def take(task, split, count=None, **options):
    batches = Batches(task, split, [0], count or task.splits[split], **options)
    return Batch(*(part[0, 0] for part in batches.take(0, 0, 1)))


def read(batch, symbols):
    """Each example as its symbols, and its targets by the position that predicts them."""
    for tokens, targets in zip(*(part.tolist() for part in batch), strict=True):
        start = len(tokens) - len(targets)
        yield [symbols[t] for t in tokens], {i: symbols[t] for i, t in enumerate(targets, start) if t != UNSCORED}


@dataclass
class Puzzle:
    name: str
    task: object
    settings: dict

    def read(self, split, count=None, **options):
        return read(take(self.task, split, count, **options), self.task.symbols)

    def solve(self, words):
        return getattr(solvers, self.name)(words, **self.settings)


@functools.cache
def puzzle(line):
    """From a line such as "group n=5 group=z2"."""
    name, *words = line.split()
    settings = {key: value for key, value in FILES[name].items() if key not in ("defaults", "_target_", "meta")}
    settings |= {"n": 7, "validation": 0.1} | yaml.safe_load("{" + ", ".join(words).replace("=", ": ") + "}")
    make = pkgutil.resolve_name(FILES[name]["_target_"])
    takes_n = "n" in inspect.signature(make).parameters
    return Puzzle(name, make(**{key: value for key, value in settings.items() if key != "n" or takes_n}), settings)
