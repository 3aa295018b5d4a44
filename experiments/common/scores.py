"""Which score leads in progress lines, tables and figures, and how each is written."""

from collections.abc import Container

# The scores that can lead, in order, each with those that a table of models shows if the task has them.
COMPARED = {
    "test_accuracy": ("train_accuracy", "test_accuracy", "test_macro_f1", "test_majority_accuracy"),
    "test_bits_per_byte": ("test_loss", "test_perplexity", "test_bits_per_byte"),
    "test_loss": ("train_loss", "test_loss"),
}
HEADLINES = tuple(COMPARED)


def headline(scores: Container[str]) -> str:
    return next((name for name in HEADLINES if name in scores), HEADLINES[0])


def is_share(name: str) -> bool:
    return name.endswith(("accuracy", "macro_f1"))


def phrase(name: str) -> str:
    return name.replace("test_majority", "majority").replace("_", " ").replace("f1", "F1")


def title(name: str) -> str:
    return phrase(name)[0].upper() + phrase(name)[1:]


def scale(name: str) -> int:
    """Tables and figures give shares in percent."""
    return 100 if is_share(name) else 1


def shown(name: str, value: float, digits: int = 1) -> str:
    if is_share(name):
        return f"{value:.{digits}%}"
    return f"{value:,.3f}{' bits/byte' * name.endswith('bits_per_byte')}"
