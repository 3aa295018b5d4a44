"""Sheets as people save them: CSV, TSV, xlsx, or plain text with one entry a line."""

import csv
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from data.reading import check_size, read_text

MAX_BYTES = 50_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 200
HEADER_WITHIN = 20  # rows that are not empty
SEPARATORS = "\t;,|"
FORMULA = r"[=+\-@\t\r]"  # how a cell begins that a spreadsheet would run
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")

Rows = dict[int, list[str]]  # by the number that a spreadsheet or an editor shows


@dataclass(frozen=True)
class Column:
    headers: tuple[str, ...]  # that it usually goes by, the preferred one first
    option: str  # by which the user names it otherwise
    chosen: str | None = None  # that option's value: a header, or a number from 1
    fits: Callable[[list[str]], bool] | None = None  # whether these cells could be it, in a sheet with no header

    @property
    def names(self) -> list[str]:
        return [_plain(name) for name in ([self.chosen] if self.chosen else self.headers)]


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


def tidy(text: str) -> str:
    """With single spaces and straight quotation marks, and without the invisible characters that pasting leaves."""
    text = re.sub("[\ufeff\u200b\u00ad]|\x1b\\[[0-9;]*m", "", text)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_STRAIGHT)
    return " ".join(text.split())


def rows_named(numbers: Iterable[int]) -> str:
    numbers = sorted(numbers)
    more = f" and {len(numbers) - 10:,} more" if len(numbers) > 10 else ""
    return f"row{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:10]))}{more}"


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", " ", header).strip().casefold()


def read_sheet(path: Path, columns: Mapping[str, Column], limit: int = MAX_BYTES) -> Sheet:
    """The first of `columns` holds the sentences, and must be there. Raises ValueError, with the cause and the fix."""
    check_size(path, limit)
    names = {name for column in columns.values() for name in (*column.names, *map(_plain, column.headers))}
    names = {name for name in names if name and not name.isdecimal()}  # a number picks a column by its place
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".doc", ".docx", ".rtf", ".pdf", ".json"):
        raise ValueError(f"{path}: {path.suffix} files cannot be read. Save it as xlsx, CSV or plain text.")
    is_workbook = (path.suffix.lower() == ".xlsx" and path.stat().st_size) or zipfile.is_zipfile(path)
    rows = _workbook(path, names, 5 * limit) if is_workbook else _text_table(path, names)
    if not rows:
        raise ValueError(f"{path} is empty. Write one entry in each row.")
    if not (top := _header_row(rows, names)):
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


def _filled(path: Path, numbered: Iterable[tuple[int, Iterable[object]]]) -> Rows:
    rows: Rows = {}
    for number, cells in numbered:
        row = [tidy(re.sub(f"^'(?={FORMULA})", "", str(cell))) if cell not in (None, "") else "" for cell in cells]
        while row and not row[-1]:
            row.pop()
        if row and not (len(row) == 1 and re.fullmatch(r"```\w*", row[0])):  # a fence, pasted from a chat
            rows[number] = row
        if len(rows) > MAX_ROWS or len(row) > MAX_COLUMNS:
            raise ValueError(f"{path} has more than {MAX_ROWS:,} rows or {MAX_COLUMNS} columns. Use a part of it.")
    return rows


def _workbook(path: Path, names: set[str], unpacked: int) -> Rows:
    """The one worksheet that has a known header, or the only one that is filled."""
    import openpyxl  # slow to import

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions that it skips
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > unpacked:
                raise ValueError(f"{path} unpacks to more than {unpacked // 10**6} MB. Use a part of it.")
            tabs = {}
            for tab in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                tab.reset_dimensions()  # what the file claims may be wrong
                if tab.sheet_state == "visible":
                    tabs[tab.title] = _filled(path, enumerate(tab.iter_rows(values_only=True), 1))
    except Exception as error:  # damage can surface as any error
        if str(error).startswith(str(path)) or isinstance(error, PermissionError):
            raise
        raise ValueError(f"{path} is damaged, locked, or no xlsx workbook. Save it again as xlsx or CSV.") from None
    filled = {title: rows for title, rows in tabs.items() if rows}
    found = {title: rows for title, rows in filled.items() if _header_row(rows, names)} or filled
    if len(found) > 1:
        raise ValueError(f"{path} has several worksheets that could be meant: {', '.join(found)}. Keep one of them.")
    return next(iter(found.values()), {})


def _text_table(path: Path, names: set[str]) -> Rows:
    lines = list(io.StringIO(read_text(path, MAX_BYTES)))
    if lines and re.fullmatch(r"sep=.\s*", lines[0], re.IGNORECASE):  # a hint for Excel
        lines[0] = "\n"
    opening = [line for line in lines[:1000] if line.strip()]
    for separator in SEPARATORS:
        rows = _filled(path, enumerate((_cells(line, separator) for line in opening[:HEADER_WITHIN]), 1))
        if (top := _header_row(rows, names)) and len(_cells(opening[top - 1], separator)) > 1:
            return _split(path, lines, separator, len(_cells(opening[top - 1], separator)))
    has_header = _header_row({i: _cells(line, "\0") for i, line in enumerate(opening, 1)}, names)
    for separator in SEPARATORS:
        # In a sentence, a space and more words follow a comma or a semicolon.
        pattern = rf"{separator}((?! )| +[\w+-]+\s*$)" if separator in ",;" else re.escape(separator)
        split = [line for line in opening if re.search(pattern, re.sub(r'"[^"]*"', "", line))]
        if not has_header and len(split) > 0.6 * len(opening):
            return _split(path, lines, separator, None)
    if path.suffix.lower() in (".csv", ".tsv"):  # one column, in which only a spreadsheet's quotes span lines
        quoted = re.compile(r'[ \t]*"((?:[^"]|"")*)"[ \t,;]*(?:\n|\Z)|([^\n]*)\n?')
        cells = (found[2] or (found[1] or "").replace('""', '"') for found in quoted.finditer("".join(lines)))
        return _filled(path, enumerate(([cell] for cell in cells), 1))
    return _filled(path, enumerate(([line] for line in lines), 1))


def _cells(line: str, separator: str) -> list[str]:
    return [tidy(cell).strip("\"'") for cell in line[:10_000].split(separator)[:MAX_COLUMNS]]


def _split(path: Path, lines: list[str], separator: str, width: int | None) -> Rows:
    def parsed(quoting: bool) -> Rows:
        # A space after a closing quote is no error.
        source = (re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line) for line in lines)
        reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
        numbered: list[tuple[int, list[str]]] = []
        try:
            numbered.extend(enumerate(reader if quoting else (line.split(separator) for line in lines), 1))
        except csv.Error as error:
            if separator == "\t":  # such files often know no quoting
                return parsed(False)
            raise ValueError(
                f"{path}, row {len(numbered) + 1}: {error}. Close or double its quotation marks."
            ) from None
        return _filled(path, numbered)

    rows = parsed(True)
    if width and (long := [number for number, row in rows.items() if len(row) > width]):
        top = next((number for number, row in rows.items() if len(row) <= width and sum(map(bool, row)) > 1), 0)
        if long := [number for number in long if number > top]:
            raise ValueError(
                f"{path} has more cells than its header in {rows_named(long)}. "
                f'Put quotation marks around any text that holds a "{separator}".'
            )
    return rows


def _header_row(rows: Rows, names: set[str]) -> int:
    """The number of the early row with the most known headers, or 0."""
    scores = {
        number: (len(names & set(map(_plain, row))), sum(map(bool, row)))
        for number, row in list(rows.items())[:HEADER_WITHIN]
    }
    best = max(scores, key=scores.__getitem__, default=0)
    if not best or not scores[best][0]:
        return 0
    # Only a title stands above a header. Otherwise the word is a value that happens to be a header's too.
    is_value = scores[best][0] == 1 and scores[best][1] > 1 and sum(n < best and scores[n][1] > 1 for n in scores) > 1
    return 0 if is_value else best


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
    plain = [_plain(name) for name in sheet.header]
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
