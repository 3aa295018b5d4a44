"""Which score leads in progress lines, tables and figures, and how each is written."""

from collections.abc import Container

HEADLINES = ("test_accuracy", "test_bits_per_byte", "test_loss")


def headline(scores: Container[str]) -> str:
    return next((name for name in HEADLINES if name in scores), HEADLINES[0])


def is_share(name: str) -> bool:
    return name.endswith(("accuracy", "macro_f1"))


def shown(name: str, value: float, digits: int = 1) -> str:
    if is_share(name):
        return f"{value:.{digits}%}"
    return f"{value:,.3f}{' bits/byte' * name.endswith('bits_per_byte')}"
