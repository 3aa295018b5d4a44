"""Printing, with users' text kept as text."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def harmless(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], text)


def say(text: str = "") -> None:
    print(harmless(text), flush=True)


def warn(text: str) -> None:
    print(harmless(f"warning: {text}"), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    print(harmless(f"error: {text}"), file=sys.stderr, flush=True)


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, never wrapped or cut, so that the lines can be searched and their paths copied."""
    lines = [[harmless(str(value)) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(value.ljust(width) for value, width in zip(line, widths, strict=True)).rstrip())


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal's standard error, to be told how much is done, of how much."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bars:
        bar = bars.add_task(title, total=None)
        yield lambda done, total: bars.update(bar, completed=done, total=total)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spans(numbers: Iterable[int]) -> str:
    """0, 1, 2 and 5 as "0-2,5"."""
    found: list[list[int]] = []
    for number in sorted(numbers):
        if found and found[-1][1] == number - 1:
            found[-1][1] = number
        else:
            found.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in found)
