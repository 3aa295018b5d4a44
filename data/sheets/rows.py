"""A file's rows of cells: from CSV, TSV, xlsx, or plain text with one entry a line."""

import csv
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable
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


def plain_name(header: str) -> str:
    return re.sub(r"[\W_]+", " ", header).strip().casefold()


def read_rows(path: Path, names: set[str], limit: int) -> Rows:
    """The rows that are not empty. `names` are the headers to expect, by which a separator or a worksheet is known."""
    check_size(path, limit)
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".doc", ".docx", ".rtf", ".pdf", ".json"):
        raise ValueError(f"{path}: {path.suffix} files cannot be read. Save it as xlsx, CSV or plain text.")
    is_workbook = (path.suffix.lower() == ".xlsx" and path.stat().st_size) or zipfile.is_zipfile(path)
    return _workbook(path, names, 5 * limit) if is_workbook else _text_table(path, names)


def header_row(rows: Rows, names: set[str]) -> int:
    """The number of the early row with the most known headers, or 0."""
    scores = {
        number: (len(names & set(map(plain_name, row))), sum(map(bool, row)))
        for number, row in list(rows.items())[:HEADER_WITHIN]
    }
    best = max(scores, key=scores.__getitem__, default=0)
    if not best or not scores[best][0]:
        return 0
    if scores[best][0] > 1 or scores[best][1] == 1:
        return best
    # A lone word such as "reversed" is a value if rows stand above it, a sentence beside it, or its like in its column.
    place, word = next((i, plain_name(cell)) for i, cell in enumerate(rows[best]) if plain_name(cell) in names)
    others = (row for row in itertools.islice(rows.values(), 1000) if row != rows[best] and len(row) > place)
    is_value = (
        sum(number < best and filled > 1 for number, (_, filled) in scores.items()) > 1
        or any(cell.count(" ") > 1 and cell.endswith(".") for cell in rows[best])
        or any(plain_name(row[place]) == word for row in others)
    )
    return 0 if is_value else best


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
    found = {title: rows for title, rows in filled.items() if header_row(rows, names)} or filled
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
        if (top := header_row(rows, names)) and len(_cells(opening[top - 1], separator)) > 1:
            return _split(path, lines, separator, len(_cells(opening[top - 1], separator)))
    has_header = header_row({i: _cells(line, "\0") for i, line in enumerate(opening, 1)}, names)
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
