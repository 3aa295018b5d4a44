"""The published values, with the corrections that the paper's own logs give.

They are Tables 1 and 2 of A.-T. Alexandru, "GPT-3 as a probability model" (2022).
"""

import csv
import functools
from pathlib import Path

# Departures from the defaults that still describe what the paper ran.
FAITHFUL = ("precision=", "fast=", "evaluate_every=", "task.decoys=replayed")


@functools.cache
def table() -> dict[tuple[str, str, int, int], tuple[float, float]]:
    """(model, size, n, epochs) -> the training and test accuracy, from 0 to 1."""

    def value(row: dict[str, str], split: str) -> float:
        return round(float(row[f"corrected_{split}_percent"] or row[f"{split}_percent"]) / 100, 4)

    rows = csv.DictReader(Path(__file__).with_name("paper-tables.csv").read_text().splitlines())
    return {(r["model"], r["size"], int(r["n"]), int(r["epochs"])): (value(r, "train"), value(r, "test")) for r in rows}


def accuracies(
    task: str, protocol: str, model: str, size: str | int, n: int, epochs: int, variant: str = ""
) -> tuple[float, float] | None:
    """None for a cell that the paper did not run."""
    if (task, protocol) != ("addition", "paper") or not all(word.startswith(FAITHFUL) for word in variant.split()):
        return None
    return table().get((model, str(size), n, epochs))
