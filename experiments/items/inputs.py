"""From the user's sheets and words to constructs and candidates."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from data.sheets.labelled import name_key
from experiments.common.errors import UserError, refusing
from experiments.items.records import Candidate, Construct
from experiments.items.sheet import COLUMNS, ItemList, listed_items, read_items

Items = str | os.PathLike[str] | Iterable[str]  # a file, or the items themselves
MAX_CONSTRUCTS = 100


def path_of(source: Items | None) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


@dataclass(frozen=True)
class ChosenColumns:
    """The columns that the user named: by header, or by number from 1."""

    item: str | int | None = None
    construct: str | int | None = None
    keyed: str | int | None = None
    definition: str | int | None = None
    candidates: str | int | None = None
    exclude: str | int | None = None

    def read(self, option: str, source: Items | None, is_main: bool) -> ItemList:
        """The first four are for the main sheet. In the others, they are only headers to look for."""
        if source is None:
            return ItemList()
        always_stop = option != "candidates"
        if not isinstance(source, str | os.PathLike):
            with refusing():
                return listed_items(f"the list of {option}", source, always_stop)
        columns = dict(COLUMNS)
        for name, column in COLUMNS.items():
            if (chosen := getattr(self, name)) is not None and is_main:
                columns[name] = replace(column, chosen=str(chosen))
            elif chosen and not str(chosen).isdecimal():
                columns[name] = replace(column, headers=(chosen, *column.headers))
        if (own := getattr(self, option, None)) or not is_main:
            columns["item"] = replace(columns["item"], option=f"--{option}-column", chosen=own and str(own))
        if option == "exclude":
            columns = {"item": columns["item"]}
        with refusing(f"--{option} "):
            return read_items(Path(source).expanduser(), columns, always_stop)


def constructs_of(
    name: str, definition: str, examples: ItemList, candidates: ItemList
) -> tuple[list[Construct], list[str]]:
    """All that the sheets name, since each is a rival to the others; and the names of those to list items for."""
    of_examples, of_candidates = examples.constructs, candidates.constructs
    named = of_examples | {key: own for key, own in of_candidates.items() if key not in of_examples}
    if len(named) > MAX_CONSTRUCTS:
        raise UserError(f"there are {len(named):,} constructs, and the limit is {MAX_CONSTRUCTS}. Split the sheet.")
    listed = ", ".join(f'"{own[:40]}"' for own in list(named.values())[:20])
    if name and named and name_key(name) not in named:
        raise UserError(f"--construct {name}: the construct column has only {listed}. Name one, or leave it out.")
    if not name and len(named) > 1 and (definition or (examples.rows and not of_examples)):
        what = "--definition is" if definition else "the examples, with no construct column, are"
        raise UserError(f"{what} for one construct, and there are {listed}. Name it with --construct.")
    named = named or {name_key(name): name}
    main = name_key(name) if name or len(named) > 1 else next(iter(named))
    keyed_examples: dict[str, dict[str, str]] = {key: {} for key in named}
    for row in examples.rows.values():
        keyed_examples[name_key(row.construct) or main].setdefault(row.text, row.keyed)
    definitions = {
        name_key(own) or main: text for items in (candidates, examples) for own, text in items.definitions.items()
    }
    if definition:
        definitions[main] = definition
    constructs = [Construct(named[key], keyed_examples[key], definitions.get(key, "")) for key in named]
    return constructs, [named[main]] if name else list(named.values())


def candidates_of(items: ItemList, wanted: list[str]) -> list[Candidate]:
    """Those of the wanted constructs. One with no construct goes to the only one or, of several, to the nearest."""
    names: dict[str, str | None] = {"": wanted[0] if len(wanted) == 1 else None}
    names |= {name_key(name): name for name in wanted}
    return [
        Candidate(row.text, names[key], row.keyed, row=number, typed=items.typed[number], id=items.ids.get(number, ""))
        for number, row in items.rows.items()
        if (key := name_key(row.construct)) in names
    ]
