"""Which score leads in progress lines, tables and figures, and how each is written."""

import re
from collections.abc import Container

# The scores that can lead, in order, each with those that a table of models shows if the task has them.
COMPARED = {
    "test_accuracy": ("train_accuracy", "test_accuracy", "test_macro_f1", "test_majority_accuracy"),
    "test_bits_per_byte": ("test_loss", "test_perplexity", "test_bits_per_byte"),
    "test_loss": ("train_loss", "test_loss"),
}
HEADLINES = tuple(COMPARED)
SOLVED = 0.9  # the accuracy from which a seed counts as having solved its task


def headline(scores: Container[str]) -> str:
    return next((name for name in HEADLINES if name in scores), HEADLINES[0])


def column(name: str, columns: Container[str]) -> str | None:
    """Without a split, a name means the test's score. The columns call any target a digit."""
    stored = name.replace("target_accuracy", "digit_accuracy")
    return next((each for each in (name, f"test_{name}", stored, f"test_{stored}") if each in columns), None)


def is_share(name: str) -> bool:
    return name.endswith(("accuracy", "macro_f1", "chance", "floor"))


def phrase(name: str) -> str:
    name = name.replace("test_majority", "majority").replace("digit_accuracy", "accuracy_per_target")
    return name.replace("_", " ").replace("f1", "F1")


def unit(name: str) -> str:
    """Scores with the same unit can share an axis."""
    if is_share(name):
        return "accuracy" if name.endswith("accuracy") else "score"
    return phrase(re.sub(r"^(train|validation|test)_(n\d+_)?", "", name))


def title(name: str) -> str:
    return phrase(name)[0].upper() + phrase(name)[1:]


def scale(name: str) -> int:
    """Tables and figures give shares in percent."""
    return 100 if is_share(name) else 1


def shown(name: str, value: float, digits: int = 1) -> str:
    if is_share(name):
        return f"{value:.{digits}%}"
    return f"{value:,.3f}{' bits/byte' * name.endswith('bits_per_byte')}"
