"""A sheet of texts with labels, and its splits."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from data.sheets.columns import Column, Sheet, read_sheet
from data.sheets.rows import rows_named

MAX_CLASSES = 200


class Example(NamedTuple):
    row: int
    text: str
    label: str  # in its class's one spelling; empty if it has none


def read_texts(path: Path, text: tuple[str, str | None], label: tuple[str, str | None]) -> Sheet:
    """`text` and `label` are each an option's name, and the column that the user gave it, if any."""
    columns = {
        "text": Column(("text", "texts", "sentence", "item", "statement", "review", "comment"), *text),
        "label": Column(
            ("label", "labels", "class", "category"), *label, lambda cells: 2 * len(set(cells)) <= len(cells)
        ),
    }
    return read_sheet(path, columns)


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """Each class's commonest spelling, by its lower case."""
    counts = Counter(filter(None, labels))
    return {label.casefold(): label for label in sorted(counts, key=lambda label: (counts[label], label))}


def examples_of(sheet: Sheet) -> list[Example]:
    texts, labels = sheet.column("text"), sheet.column("label")
    if blank := [row for row, text in texts.items() if not text]:
        raise ValueError(f"{sheet.path} has no text in {rows_named(blank)}. Fill in or remove each.")
    usual = spellings(labels.values())
    return [Example(row, text, usual.get(labels[row].casefold(), "")) for row, text in texts.items()]


def read_labelled(path: Path, text: tuple[str, str | None], label: tuple[str, str | None]) -> list[Example]:
    """Every row has a label, and there are two classes or more."""
    sheet = read_texts(path, text, label)
    if "label" not in sheet.places:
        raise ValueError(f"{path} has no column headed label. It has {sheet.listed}. Pick one with {label[0]}.")
    examples = examples_of(sheet)
    if missing := [example.row for example in examples if not example.label]:
        raise ValueError(f"{path} has no label in {rows_named(missing)}. Label or remove each.")
    classes = {example.label for example in examples}
    if len(classes) == 1:
        raise ValueError(f'{path} has one class only, "{examples[0].label}", in {rows_named(sheet.rows)}. Add another.')
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"{path} has {len(classes):,} classes, and the limit is {MAX_CLASSES}. Check {label[0]}.")
    return examples


def stratified(examples: Sequence[Example], test: float, validation: float, seed: int) -> dict[str, list[Example]]:
    """Each class in the same shares, with equal texts together. The order of the rows does not matter."""
    twins: dict[bytes, list[Example]] = {}
    for example in sorted(examples, key=lambda example: example[1:]):
        twins.setdefault(hashlib.sha256(f"{seed} {example.text.casefold()}".encode()).digest(), []).append(example)
    classes: dict[str, list[list[Example]]] = {example.label: [] for example in examples}
    for _, group in sorted(twins.items()):
        classes[Counter(example.label for example in group).most_common(1)[0][0]].append(group)

    shares = {"test": test} | ({"validation": validation * (1 - test)} if validation else {})
    parts: dict[str, list[Example]] = {name: [] for name in ("train", *reversed(shares))}
    for label, groups in sorted(classes.items()):
        if len(groups) < len(parts):
            rows = rows_named(example.row for example in examples if example.label == label)
            raise ValueError(
                f'the class "{label}" is too small to split: it needs {len(parts)} different texts, and has '
                f"{len(groups)} of its own, in {rows}. Add texts to it, or remove it."
            )
        size = len(groups)
        for later, (name, share) in zip(range(len(shares), 0, -1), shares.items(), strict=True):
            for _ in range(min(max(1, round(share * size)), len(groups) - later)):
                parts[name] += groups.pop()
        parts["train"] += [example for group in groups for example in group]
    return parts
