"""Hydra's override syntax, read into the combinations of values that a command asks for."""

import itertools
import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, QuotedString

from experiments.common.errors import UserError
from experiments.spec import catalog
from experiments.spec.settings import size_name

MAX_COMBINATIONS = 10_000
# Taken as typed: the grammar rejects brackets and accents, and splits commas.
PATHS = ("out", "plugins", "launcher.site")
INPUTS = ("task.path", "init")  # paths too, but part of what a run is
TEXTS = ("task.text_column", "task.label_column")


@dataclass(frozen=True)
class Typed:
    """One setting's values, and whether a + allowed it to be new."""

    values: list[Any]
    added: bool = False


Line = dict[str, Typed]


def parse(words: Sequence[str]) -> Line:
    """As in Hydra, the last mention of a setting wins."""
    line: Line = {}
    parser = OverridesParser.create()
    for word in words:
        key, equals, text = word.partition("=")
        if word.startswith("~"):
            raise UserError(f"{word}: a setting cannot be deleted. Leave it out to get its default.")
        if not equals:
            raise UserError(f"{word}: expected name=value, with no spaces. See --help.")
        name = key.lstrip("+")
        if name in (*PATHS, *INPUTS, *TEXTS):
            line[name] = Typed([_as_typed(name, text)], added=key != name)
            continue
        try:
            values = _values(parser.parse_override(word))
        except Exception as error:  # Hydra's functions raise whatever their arguments provoke
            reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
            raise UserError(
                f"{word}: cannot be read ({reason}). Write a value, a list such as 2,3,4, or range(2,11); "
                "put other text in quotes, as in name='\"some text\"'."
            ) from None
        if not values:
            raise UserError(f"{word}: this gives no values. A range stops before its second number.")
        line[name] = Typed([size_name(value) for value in values] if name == "size" else values, added=key != name)
    return line


def _as_typed(name: str, text: str) -> Path | str | None:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if text == "null" and name != "out":
        return None
    if not text.strip():
        raise UserError(f"{name}= is empty. Give a {'name' if name in TEXTS else 'path'}.")
    try:
        text.encode()
        path = Path(text).expanduser().absolute()
    except (RuntimeError, UnicodeError):
        raise UserError(f"{name}={text}: this is not a usable path. Write it out in full, in UTF-8.") from None
    if name in TEXTS or (name == "init" and not path.exists()):  # then it may be a name on the hub
        return text
    return path if name in PATHS else str(path)


def _values(override: Override) -> list[Any]:
    if not override.is_sweep_override():
        return [override.value()]
    if isinstance(override._value, Glob) and override.key_or_group in catalog.GROUPS:
        return override._value.filter(list(catalog.choices(override.key_or_group)))
    if not override.is_discrete_sweep():
        raise ValueError("only lists and ranges can be swept")
    values = itertools.islice(override.sweep_iterator(), MAX_COMBINATIONS + 1)
    return [value.text if isinstance(value, QuotedString) else value for value in values]


def single(line: Line, name: str) -> Any:
    """The value of a setting that cannot be swept, or None."""
    if name not in line:
        return None
    if len(line[name].values) > 1:
        raise UserError(f"{name} cannot be swept: it is not part of what a run is. Give it one value.")
    return line[name].values[0]


def experiment_lines(path: Path) -> list[Line]:
    lines = catalog.read(path).get("lines")
    if not isinstance(lines, list) or not lines or not all(isinstance(line, str) for line in lines):
        raise UserError(f"{path} needs `lines:`, a list of lines such as `- model=gpt,gru n=2,4`.")
    try:
        return [parse(shlex.split(line)) for line in lines]
    except (UserError, ValueError) as error:
        raise UserError(f"{path}: {error}") from None


def narrow(lines: list[Line], typed: Line) -> list[Line]:
    """A typed value picks the experiment's lines that have it. One that no line has replaces the lines' own."""
    for name, wanted in typed.items():
        offered = [value for line in lines if name in line for value in line[name].values]
        narrowed = []
        for line in lines:
            own = line.get(name)
            values = [value for value in wanted.values if not own or value in own.values or value not in offered]
            if values:
                narrowed.append(line | {name: Typed(values, wanted.added or bool(own and own.added))})
        lines = narrowed
    return lines


def combinations(lines: list[Line]) -> Iterator[tuple[dict[str, Any], set[str]]]:
    """Each combination of values, with the names that may be new."""
    if sum(math.prod(len(typed.values) for typed in line.values()) for line in lines) > MAX_COMBINATIONS:
        raise UserError(f"this sweep has more than {MAX_COMBINATIONS:,} combinations. Narrow it, or split it up.")
    for line in lines:
        added = {name for name, typed in line.items() if typed.added}
        for values in itertools.product(*(typed.values for typed in line.values())):
            yield dict(zip(line, values, strict=True)), added
