"""A sheet of questionnaire items, each with its construct and keying where the sheet gives them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from data.sheets.columns import Column, Sheet, read_sheet
from data.sheets.labelled import unified
from data.sheets.rows import rows_named, tidy
from experiments.items.statements import bare, completed

MAX_BYTES, MAX_ITEMS, MAX_LENGTH = 5_000_000, 10_000, 1_000
POSITIVE, REVERSED = "positive", "reversed"
_KEYS = dict.fromkeys(
    ["+", "+1", "1", "plus", "pos", "p", "positive", "positively", "forward", "f", "direct"], POSITIVE
)
_KEYS |= dict.fromkeys(
    ["-", "-1", "minus", "neg", "negative", "negatively", "r", "rev", "reverse", "reversed"], REVERSED
)
# Under a header such as "reversed".
_ANSWERS = dict.fromkeys(["no", "n", "false", "0"], POSITIVE) | dict.fromkeys(["yes", "y", "true", "1", "x"], REVERSED)
_REVERSED_HEADERS = ("reversed", "reverse", "reverse scored", "reverse keyed", "reverse coded")

_TITLE = r":$|\b(items?|scale|questionnaire|inventory|survey|examples|statements|candidates|draft|version|exported)\b"


class Row(NamedTuple):
    text: str
    construct: str = ""  # in its one spelling
    keyed: str = ""  # positive, reversed or empty


def _key(cell: str) -> str:
    return re.sub(
        r"[ -]?(keyed|scored|coded)$|\.0*$", "", re.sub("[\u2212\u2013\u2014]", "-", cell.casefold()).strip("()")
    )


def _are_keys(cells: list[str]) -> bool:
    return all(_key(cell) in _KEYS for cell in cells)


def _are_names(cells: list[str]) -> bool:
    """Neither numbers, codes such as Q1, nor sentences."""
    is_grouped = len(set(cells)) < len(cells)
    return all(re.search(r"[^\W\d]", cell) and len(cell.split()) <= 4 for cell in cells) and (
        is_grouped or not any(re.search(r"\d", cell) for cell in cells)
    )


COLUMNS = {
    "item": Column(("item", "items", "item text", "statement", "text", "question", "example"), "--item-column"),
    "keyed": Column(
        ("keyed", "keying", "key", "polarity", "direction", *_REVERSED_HEADERS), "--keyed-column", fits=_are_keys
    ),
    "construct": Column(
        ("construct", "constructs", "facet", "subscale", "trait"), "--construct-column", fits=_are_names
    ),
}


def read_items(
    path: Path, columns: Mapping[str, Column] = COLUMNS, always_stop: bool = True, only_text: bool = False
) -> list[Row]:
    """`always_stop` gives every item a full stop. `only_text` leaves constructs and keying unread and unchecked."""
    sheet = read_sheet(path, columns, MAX_BYTES)
    cells = {number: cell for number, cell in sheet.column("item").items() if cell}
    if not sheet.header and len(sheet.places) == 1:
        cells = _without_title(cells)
    constructs, keys = ({}, {}) if only_text else (_constructs(sheet), _keys(sheet, cells))
    return _rows(str(path), cells, constructs, keys, always_stop)


def listed_items(name: str, texts: Iterable[str], always_stop: bool = True) -> list[Row]:
    """The same for items that come from no file."""
    cells = {number: cell for number, text in enumerate(texts, 1) if (cell := tidy(text))}
    return _rows(name, cells, {}, {}, always_stop)


def _rows(
    name: str, cells: dict[int, str], constructs: dict[int, str], keys: dict[int, str], always_stop: bool
) -> list[Row]:
    if not cells:
        raise ValueError(f"{name} has no items. Write one in each row.")
    if len(cells) > MAX_ITEMS:
        raise ValueError(f"{name} has {len(cells):,} items, and the limit is {MAX_ITEMS:,}. Use a part of it.")
    if long := [number for number, cell in cells.items() if len(cell) > MAX_LENGTH]:
        raise ValueError(f"{name} has over {MAX_LENGTH:,} characters in {rows_named(long)}. Write one item a row.")
    texts, marks = zip(*map(bare, cells.values()), strict=True)
    keyed = [keys.get(number) or REVERSED * marked for number, marked in zip(cells, marks, strict=True)]
    if REVERSED in keyed and POSITIVE not in keyed:  # many people mark only the reversed ones
        keyed = [key or POSITIVE for key in keyed]
    return list(map(Row, completed(texts, always_stop), (constructs.get(number, "") for number in cells), keyed))


def _without_title(cells: dict[int, str]) -> dict[int, str]:
    """In a plain list, a title is a first line that is unlike the items, or that speaks of them."""
    for number, cell in list(cells.items())[: min(3, len(cells) - 1)]:
        text = bare(cell)[0]
        is_sentence = text != cell or text.endswith((".", "!", "?")) or re.match(r"I\b|\W", text, re.IGNORECASE)
        names_list = re.search(_TITLE, text, re.IGNORECASE)
        is_apart = number + 1 not in cells and len(cells) > max(cells) - min(cells) - 4  # not a list with gaps
        is_unlike = " " not in text or (is_apart and not completed([text])[0].startswith("I "))
        if not text.startswith("#") and (is_sentence or not (names_list or is_unlike)):
            break
        del cells[number]
    return cells


def _keys(sheet: Sheet, wanted: Iterable[int]) -> dict[int, str]:
    header = sheet.header[sheet.places["keyed"]] if sheet.header and "keyed" in sheet.places else ""
    known = {"": ""} | _KEYS | (_ANSWERS if header.casefold().startswith("rev") else {})
    cells = sheet.column("keyed")
    if unknown := [number for number in wanted if _key(cells[number]) not in known]:
        raise ValueError(
            f'{sheet.path} has an unclear keying, such as "{cells[unknown[0]][:30]}", in {rows_named(unknown)}. '
            "Write positive or reversed."
        )
    return {number: known[_key(cells[number])] for number in wanted}


def _constructs(sheet: Sheet) -> dict[int, str]:
    names = unified(sheet, "construct")
    usual = set(names.values()) - {""}
    # Merged cells, and names written once above their items, leave the other rows blank.
    if next(iter(names.values())) and sum(map(bool, names.values())) == len(usual):
        last = ""
        return {number: (last := name or last) for number, name in names.items()}
    if usual and (blank := [number for number, cell in sheet.column("item").items() if cell and not names[number]]):
        raise ValueError(f"{sheet.path} has no construct in {rows_named(blank)}. Fill in or remove each.")
    return names
