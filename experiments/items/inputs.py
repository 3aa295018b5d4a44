"""From the user's sheets and words to constructs and candidates."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from experiments.common.errors import UserError, refusing
from experiments.items.records import Candidate, Construct
from experiments.items.sheet import COLUMNS, Row, listed_items, read_items

Items = str | os.PathLike[str] | Iterable[str]  # a file, or the items themselves
MAX_CONSTRUCTS = 100


def path_of(source: Items | None) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


@dataclass(frozen=True)
class Picks:
    """The columns that the user named: by header, or by number from 1."""

    item: str | int | None = None
    construct: str | int | None = None
    keyed: str | int | None = None
    candidates: str | int | None = None
    exclude: str | int | None = None

    def read(self, option: str, source: Items | None, is_main: bool) -> list[Row]:
        """The first three picks are for the main sheet. In the others, they are only headers to look for."""
        if source is None:
            return []
        always_stop = option != "candidates"
        if not isinstance(source, str | os.PathLike):
            with refusing():
                return listed_items(f"the list of {option}", source, always_stop)
        columns = dict(COLUMNS)
        for name, column in COLUMNS.items():
            if (pick := getattr(self, name)) is not None and is_main:
                columns[name] = replace(column, chosen=str(pick))
            elif pick and not str(pick).isdecimal():
                columns[name] = replace(column, headers=(*column.headers, pick))
        if (own := getattr(self, option, None)) or not is_main:
            columns["item"] = replace(columns["item"], option=f"--{option}-column", chosen=own and str(own))
        with refusing(f"--{option} "):
            return read_items(Path(source).expanduser(), columns, always_stop, only_text=option == "exclude")


def constructs_of(
    name: str, definition: str, examples: list[Row], candidates: list[Row]
) -> tuple[list[Construct], list[Construct]]:
    """All that the sheets name, since each is a rival to the others; and those of them to list items for."""
    named = {row.construct.casefold(): row.construct for row in examples if row.construct}
    if examples and not named and not name:  # they are of the candidates' construct, if that is just one
        name = candidates[0].construct if len({row.construct for row in candidates}) == 1 else ""
    for row in candidates:
        if row.construct:
            named.setdefault(row.construct.casefold(), row.construct)
    if len(named) > MAX_CONSTRUCTS:
        raise UserError(f"there are {len(named):,} constructs, and the limit is {MAX_CONSTRUCTS}. Split the sheet.")
    listed = ", ".join(f'"{own[:40]}"' for own in list(named.values())[:20])
    if name and named and name.casefold() not in named:
        raise UserError(f"--construct {name}: the construct column has only {listed}. Name one, or leave it out.")
    if not name and len(named) > 1 and (definition or (examples and not examples[0].construct)):
        what = "--definition is" if definition else "the examples, with no construct column, are"
        raise UserError(f"{what} for one construct, and there are {listed}. Name it with --construct.")
    named = named or {name.casefold(): name}
    main = name.casefold() if name or len(named) > 1 else next(iter(named))
    own: dict[str, dict[str, str]] = {key: {} for key in named}
    for row in examples:
        own[row.construct.casefold() or main].setdefault(row.text, row.keyed)
    constructs = {key: Construct(named[key], own[key], definition if key == main else "") for key in named}
    return list(constructs.values()), [constructs[main]] if name else list(constructs.values())


def candidates_of(rows: list[Row], wanted: list[Construct]) -> list[Candidate]:
    """One with no construct goes to the one that is wanted or, of several, to the nearest."""
    names = {construct.name.casefold(): construct.name for construct in wanted}
    default = wanted[0].name if len(wanted) == 1 else None
    return [
        Candidate(row.text, names[row.construct.casefold()] if row.construct else default, row.keyed)
        for row in rows
        if not row.construct or row.construct.casefold() in names
    ]
