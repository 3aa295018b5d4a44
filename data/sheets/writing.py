"""Tables as CSV or xlsx files that a spreadsheet opens as they were meant."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence

from data.sheets.rows import FORMULA

SUFFIXES = (".csv", ".xlsx")
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # XML has no way to hold them


def sheet_bytes(suffix: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Numbers stay numbers, and text stays text even where it begins like a formula."""
    table = [
        [_UNWRITABLE.sub("\ufffd", cell) if isinstance(cell, str) else cell for cell in row]
        for row in itertools.chain([header], rows)
    ]
    if suffix.lower() not in SUFFIXES:
        raise ValueError(f"cannot write a {suffix} file. End its name in {' or '.join(SUFFIXES)}")
    return _csv(table) if suffix.lower() == ".csv" else _xlsx(table)


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and re.match(rf"\s*{FORMULA}", cell) is not None


def _csv(table: list[list[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in table)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel garbles accents


def _xlsx(table: list[list[object]]) -> bytes:
    import openpyxl  # slow to import
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    book = openpyxl.Workbook(write_only=True)
    tab = book.create_sheet()
    tab.freeze_panes = "A2"
    for place, column in enumerate(itertools.zip_longest(*table[:1000], fillvalue=""), 1):
        tab.column_dimensions[get_column_letter(place)].width = min(80, 2 + max(len(str(cell)) for cell in column))

    def typed(value: object) -> object:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        cell = WriteOnlyCell(tab, value)
        cell.data_type = "s"
        if _is_formula(value):
            cell.quotePrefix = True  # so that it is still text after the user edits it
        return cell

    for row in table:
        tab.append([typed(value) for value in row])
    book.save(file := io.BytesIO())
    return file.getvalue()
