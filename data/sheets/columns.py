"""Sheets as people save them: finding the header, and which column is which."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from data.sheets.rows import MAX_BYTES, Rows, header_row, plain_name, read_rows


@dataclass(frozen=True)
class Column:
    headers: tuple[str, ...]  # that it usually goes by, the preferred one first
    option: str  # by which the user names it otherwise
    chosen: str | None = None  # that option's value: a header, or a number from 1
    fits: Callable[[list[str]], bool] | None = None  # whether these cells could be it, in a sheet with no header

    @property
    def names(self) -> list[str]:
        return [plain_name(name) for name in ([self.chosen] if self.chosen else self.headers)]


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]  # empty if it has none
    rows: Rows
    places: dict[str, int]  # of the wanted columns that it has

    @property
    def listed(self) -> str:
        shown = self.header or next(iter(self.rows.values()))
        return ", ".join(f'{i} "{name[:30]}"' for i, name in enumerate(shown[:20], 1) if name)

    @property
    def unclaimed(self) -> dict[int, list[str]]:
        """The filled cells of each column that is none of the wanted ones so far."""
        cells = (list(filter(None, own)) for own in zip(*self.rows.values(), strict=True))
        return {i: own for i, own in enumerate(cells) if own and i not in self.places.values()}

    def column(self, name: str) -> dict[int, str]:
        """By row number. All are empty if the sheet has no such column."""
        return {number: row[self.places[name]] if name in self.places else "" for number, row in self.rows.items()}


def read_sheet(path: Path, columns: Mapping[str, Column], limit: int = MAX_BYTES) -> Sheet:
    """The first of `columns` holds the sentences, and must be there. Raises ValueError, with the cause and the fix."""
    names = {name for column in columns.values() for name in (*column.names, *map(plain_name, column.headers))}
    names = {name for name in names if name and not name.isdecimal()}  # a number picks a column by its place
    rows = read_rows(path, names, limit)
    if not rows:
        raise ValueError(f"{path} is empty. Write one entry in each row.")
    if not (top := header_row(rows, names)):
        rows = _without_title(rows)
        top = _unknown_header(rows)
    header = rows[top] if top else []
    rows = {number: row for number, row in rows.items() if number > top and row != header}
    if not rows:
        raise ValueError(f"{path} has nothing below its header. Write one entry in each row.")
    width = max(map(len, [header, *rows.values()]))
    header, rows = header and _padded(header, width), {number: _padded(row, width) for number, row in rows.items()}
    sheet = Sheet(path, header, rows, {})
    for name, column in columns.items():
        if (place := _place(sheet, column)) is not None and place not in sheet.places.values():
            sheet.places[name] = place
    if (main := next(iter(columns))) not in sheet.places:
        sheet.places[main] = _sentence_column(sheet, columns[main])
    for name, column in columns.items():
        if not header and column.fits and name not in sheet.places:
            found = [i for i, cells in sheet.unclaimed.items() if column.fits(cells)]
            if len(found) > 1:
                raise ValueError(
                    f"{path} has no header, and its {name} column could be several of {sheet.listed}. Add one."
                )
            if found:
                sheet.places[name] = found[0]
        if column.fits and name in sheet.places:
            _unify(rows, sheet.places[name])
    return sheet


def _unify(rows: Rows, place: int) -> None:
    """A group's name with a stray full stop, or in full-width letters, is the name that other rows have."""
    known = {row[place].casefold() for row in rows.values()}
    for row in rows.values():
        if (usual := unicodedata.normalize("NFKC", row[place]).rstrip(".")) and usual.casefold() in known:
            row[place] = usual


def _padded(row: list[str], width: int) -> list[str]:
    return row + [""] * (width - len(row))


def _unknown_header(rows: Rows) -> int:
    """The first row's number, if it has a word or two over a column of sentences, and nothing that recurs below."""
    (number, first), *rest = list(rows.items())[:1000]
    below = [list(filter(None, cells)) for cells in itertools.zip_longest(*(row for _, row in rest))]
    pairs = [(name.casefold(), cells) for name, cells in zip(first, below, strict=False) if name]
    is_header = len(pairs) > 1 and all(
        re.fullmatch(r"[^\W\d][\w.]*( \w+)?|#", name) and name not in map(str.casefold, cells) for name, cells in pairs
    )
    has_sentences = any(2 * sum(cell.count(" ") > 1 for cell in cells) > len(cells) for _, cells in pairs)
    is_code = any(re.search(r"\d", name) and all(" " not in cell for cell in cells) for name, cells in pairs)  # Q1
    return number if is_header and has_sentences and not is_code else 0


def _without_title(rows: Rows) -> Rows:
    """Where there are several columns, leading rows with a single cell are a title."""
    filled = {number: sum(map(bool, row)) for number, row in rows.items()}
    if Counter(filled.values()).most_common(1)[0][0] == 1:
        return rows
    first = next(number for number, count in filled.items() if count > 1)
    return {number: row for number, row in rows.items() if number >= first}


def _place(sheet: Sheet, column: Column) -> int | None:
    plain = [plain_name(name) for name in sheet.header]
    for name in column.names:
        if plain.count(name) > 1:
            raise ValueError(f'{sheet.path} has "{name}" twice: {sheet.listed}. Give {column.option} its number.')
        if name in plain and name and not name.isdecimal():
            place = plain.index(name)
            codes = all(re.fullmatch(r"\S*\d\S*", row[place]) for row in sheet.rows.values())
            if column.chosen or column.fits or not codes:  # "item" often heads the items' numbers
                return place
    if not column.chosen:
        return None
    if column.chosen.isdecimal() and 1 <= int(column.chosen) <= len(next(iter(sheet.rows.values()))):
        return int(column.chosen) - 1
    raise ValueError(f'{sheet.path} has no column "{column.chosen}" for {column.option}. It has {sheet.listed}.')


def _sentence_column(sheet: Sheet, column: Column) -> int:
    """The only column that is left, or the only one whose cells are mostly sentences."""
    left = sheet.unclaimed
    wordy = [i for i, cells in left.items() if sum(" " in cell for cell in cells) > len(cells) / 2]
    if not sheet.header:  # sentences differ from each other, unlike the names of groups
        wordy = [i for i in wordy if 2 * len(set(left[i])) > len(left[i])] or wordy
    if len(wordy or left) != 1:
        raise ValueError(
            f"{sheet.path} has no column headed {column.headers[0]}, and these could be meant: {sheet.listed}. "
            f"Pick one with {column.option}."
        )
    return next(iter(wordy or left))
