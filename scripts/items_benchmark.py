"""Compares three ways of drafting items on the IPIP-NEO-300, with its own items as the ceiling.

    python scripts/items_benchmark.py ipip-neo-300.json --out results/items [--tune]

Each facet shows five of its ten items and hides the others. Odd facets are for tuning, and even ones for the report.
"""

import argparse
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from ipip import FACETS, read_ipip

from experiments import load_model
from experiments.items import wording
from experiments.items.drafting import Drafter
from experiments.items.embedder import SentenceEmbedder
from experiments.items.method import draft, raw
from experiments.items.options import COUNT, EMBEDDER, MODEL, NEAR
from experiments.items.records import Candidate, Construct, Embedder
from experiments.items.screening import Screen, Weights
from experiments.reporting.tables import Table
from generation import Rule
from generation.model import TEMPERATURE, TOP_P

JUDGE = "sentence-transformers/all-mpnet-base-v2"
PREFIX = "Here is an item from a questionnaire that measures {name}. An example is: {example} Another is: I"
GRID = [Weights(*values) for values in itertools.product((1, 2.5, 5), (0.05,), (0.05, 0.1), (0, 0.15, 0.3))]
MEASURES = ["well-formed", "new", "own facet", "variety"]
BLIND = {"full method": 100, "list prompt": 25, "prefix": 25}  # items to label

Lists = dict[str, list[str]]  # by facet


@dataclass(frozen=True)
class StoredDrafter(Drafter):
    """Keeps each prompt's samples in a file, so that methods and settings are compared on the same draws."""

    folder: Path

    def from_list(self, construct: Construct, keyed: str) -> Iterator[list[Candidate]]:
        path = self.folder / f"{construct.name}-{self.seed}.json"
        stored = json.loads(path.read_text()) if path.exists() else []
        yield from ([Candidate(*one) for one in batch] for batch in stored)
        for batch in itertools.islice(super().from_list(construct, keyed), len(stored), None):
            stored.append(batch)
            path.write_text(json.dumps(stored))
            yield batch


def remembering(embed: Embedder) -> Embedder:
    known: dict[str, np.ndarray] = {}

    def vectors(texts: Sequence[str]) -> np.ndarray:
        if fresh := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(fresh, embed(fresh), strict=True))
        return np.stack([known[text] for text in texts])

    return vectors


def divided(path: Path, seed: int) -> tuple[Lists, Lists]:
    """The shown items and the hidden ones."""
    items, rng = read_ipip(path), np.random.default_rng(seed)
    mixed = {
        name: rng.permutation([item.text for item in items if item.facet == name]).tolist()
        for names in FACETS.values()
        for name in names
    }
    return {name: own[:5] for name, own in mixed.items()}, {name: own[5:] for name, own in mixed.items()}


def measured(lists: Lists, shown: Lists, hidden: Lists, judge: Embedder) -> pd.DataFrame:
    """A row for each facet. A hidden item is left out of the centre that it is compared with."""
    rows = {}
    for name, texts in lists.items():
        vectors, nearest = judge(texts), []
        for text, vector in zip(texts, vectors, strict=True):
            centres = {facet: judge([one for one in own if one != text]).mean(0) for facet, own in hidden.items()}
            fits = {facet: centre @ vector / np.linalg.norm(centre) for facet, centre in centres.items()}
            nearest.append(max(fits, key=fits.__getitem__))
        among = vectors @ vectors.T
        earlier = np.maximum((vectors @ judge(shown[name]).T).max(1), np.tril(among, -1).max(1))
        rows[name] = [
            np.mean([not wording.fault(text) for text in texts]),
            np.mean(earlier < NEAR),
            np.mean([facet == name for facet in nearest]),
            1 - among[np.tril_indices(len(texts), -1)].mean(),
        ]
    return pd.DataFrame.from_dict(rows, orient="index", columns=MEASURES)


def summary(by_facet: pd.DataFrame) -> list[str]:
    """Means over facets, with 95% bootstrap intervals."""
    draws = np.random.default_rng(0).integers(len(by_facet), size=(10_000, len(by_facet)))
    low, high = np.quantile(by_facet.to_numpy()[draws].mean(1), [0.025, 0.975], axis=0)
    return [f"{mean:.2f} ({a:.2f} to {b:.2f})" for mean, a, b in zip(by_facet.mean(), low, high, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ipip", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tune", action="store_true", help="compare the picking weights on the tuning facets")
    parser.add_argument("--samples", type=Path, default="runs/item-samples", help="where draws are kept and reused")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    shown, hidden = divided(args.ipip, args.seed)
    for folder in (args.out, args.samples):
        folder.mkdir(parents=True, exist_ok=True)
    names = [name for own in FACETS.values() for name in own[0 if args.tune else 1 :: 2]]
    constructs = [Construct(name, dict.fromkeys(shown[name], "")) for name in names]
    drafter = StoredDrafter(load_model(MODEL), Rule(TEMPERATURE, None, TOP_P), args.seed, args.samples)
    embed, judge = (remembering(SentenceEmbedder(name)) for name in (EMBEDDER, JUDGE))
    measure = functools.partial(measured, shown=shown, hidden=hidden, judge=judge)

    def full(weights: Weights) -> Lists:
        drafts = {own.name: draft(drafter, Screen(embed, [own], [], NEAR, weights), own, COUNT) for own in constructs}
        return {name: [item.item for item in items] for name, items in drafts.items()}

    if args.tune:
        rows = [[*map(str, weights), *summary(measure(full(weights)))] for weights in GRID]
        rows.append(["hidden items", "", "", *summary(measure({name: hidden[name] for name in names}))])
        (args.out / "tuning.md").write_text(Table.of([*Weights._fields, *MEASURES], rows).markdown())
        return
    picked = full(Weights())
    prefixes = {name: PREFIX.format(name=name, example=shown[name][0]) for name in names}
    methods = {
        "prefix": {name: [item.item for item in raw(drafter, name, prefixes[name], COUNT)] for name in names},
        "list prompt": {own.name: [one.text for one in next(drafter.from_list(own, ""))[:COUNT]] for own in constructs},
        "full method": picked,
    }
    compared = methods | {"hidden items": {name: hidden[name] for name in names}}
    rows = [[method, *summary(measure(lists))] for method, lists in compared.items()]
    (args.out / "table.md").write_text(Table.of(["method", *MEASURES], rows).markdown())
    items = pd.DataFrame(
        [(method, name, text) for method, lists in methods.items() for name in names for text in lists[name]],
        columns=["method", "facet", "item"],
    )
    items.to_csv(args.out / "items.csv", index_label="id")
    blind = pd.concat(items[items.method == name].sample(size, random_state=args.seed) for name, size in BLIND.items())
    blind = blind.sample(frac=1, random_state=args.seed)
    blind[["facet", "item"]].to_csv(args.samples / "blind.csv", index=False)


if __name__ == "__main__":
    main()
