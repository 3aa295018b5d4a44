"""Tables as CSV or xlsx files that a spreadsheet opens as they were meant."""

import contextlib
import csv
import datetime
import io
import itertools
import re
from collections.abc import Iterable, Sequence

from data.sheets.columns import Sheet
from data.sheets.rows import FORMULA, Formatted, Untyped, rows_named

SUFFIXES = (".csv", ".xlsx")
MAX_CELL = 32_767  # characters that a workbook's cell can hold

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LIKE_FORMULA = re.compile(rf"\s*{FORMULA}")
_SIGNED_NUMBER = re.compile(r"\s*+[-+][\d.,]*+(?:[eE][-+]?\d+)?%?\s*")  # or a sign alone
_RUNS_SOMETHING = re.compile(r"\s*+(?:=|[-+@].*?(?:\w\(|\|))", re.DOTALL)


def sheet_bytes(suffix: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> bytes:
    """Numbers stay numbers, and text stays text even where it begins like a formula."""
    if suffix.lower() not in SUFFIXES:
        raise ValueError(f"cannot write a {suffix} file. End its name in {' or '.join(SUFFIXES)}")
    table = itertools.chain([header], rows)
    return _csv(table) if suffix.lower() == ".csv" else _xlsx(table)


def header_beside(sheet: Sheet, added: Sequence[str]) -> list[str]:
    """The sheet's own header, or one made for it. A name that is among `added` gives way, and its column stays."""
    roles = {place: name for name, place in sheet.places.items()}
    made = [roles.get(i, f"column {i + 1}") for i in range(sheet.width)]
    header = [str(cell) for cell in sheet.written(sheet.top)] if sheet.header else made
    for i, name in enumerate(header):
        if name in added:
            while header[i] in added or header.count(header[i]) > 1:
                header[i] += "_earlier"
            sheet.note(f'its column "{name}" comes back as "{header[i]}"')
    return header


def check_fits(sheet: Sheet, suffix: str) -> None:
    """That a file of this kind can hold the sheet's cells."""
    if suffix.lower() == ".xlsx":
        written = sheet.table.written
        if long := [number for number in sheet.rows if any(len(str(cell)) > MAX_CELL for cell in written[number])]:
            raise ValueError(
                f"{sheet.path} has over {MAX_CELL:,} characters in {rows_named(long)}, which is more than a cell of "
                "a workbook holds. Write a .csv file."
            )


def _csv(table: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([f"'{cell}" if _needs_guard(cell) else cell for cell in row] for row in table)
    return text.getvalue().encode("utf-8-sig", "replace")  # without the mark, Excel garbles accents


def _needs_guard(cell: object) -> bool:
    if isinstance(cell, Untyped):  # it goes back as it came, unless it would call a function or a program
        return bool(_RUNS_SOMETHING.match(cell))
    return isinstance(cell, str) and bool(_LIKE_FORMULA.match(cell)) and not _SIGNED_NUMBER.fullmatch(cell)


def _typed(text: str) -> object:
    """The number or date that a workbook would show exactly so, or else the text: 007 is no number."""
    number = re.fullmatch(r"-?(?:0|[1-9][0-9]*)(?:\.([0-9]+))?", text)
    if number and len(text) <= 15:  # a workbook keeps no more digits
        return Formatted(float(text), "0." + "0" * len(number[1])) if number[1] else Formatted(int(text), "0")
    if re.fullmatch(r"(?:19|2\d)\d\d-\d\d-\d\d", text):
        with contextlib.suppress(ValueError):
            return Formatted(datetime.date.fromisoformat(text), "yyyy-mm-dd")
    return str(text)


def _xlsx(table: Iterable[Sequence[object]]) -> bytes:
    import openpyxl  # slow to import
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    book = openpyxl.Workbook(write_only=True)
    tab = book.create_sheet()
    tab.freeze_panes = "A2"
    table = iter(table)
    opening = list(itertools.islice(table, 1000))
    for place, column in enumerate(itertools.zip_longest(*opening, fillvalue=""), 1):
        tab.column_dimensions[get_column_letter(place)].width = min(80, 2 + max(len(str(cell)) for cell in column))

    def cell_of(value: object) -> object:
        if isinstance(value, Untyped):
            value = _typed(value)
        if isinstance(value, Formatted):
            cell = WriteOnlyCell(tab, value.value)  # type: ignore[arg-type]
            cell.number_format = value.number_format
            return cell
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        cell = WriteOnlyCell(tab, _NOT_XML.sub("\ufffd", value))
        cell.data_type = "s"
        if _LIKE_FORMULA.match(value):
            cell.quotePrefix = True  # so that it is still text after the user edits it
        return cell

    for row in itertools.chain(opening, table):
        tab.append([cell_of(value) for value in row])
    book.save(file := io.BytesIO())
    return file.getvalue()
