"""results.csv: its columns, and writing and reading it."""

import io
import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from data.reading import read_text
from data.sheets.rows import FORMULA
from experiments.common.errors import UserError, refusing
from experiments.common.scores import HEADLINES

CELL = ("task", "protocol", "model", "size", "n")
REQUIRED = (*CELL, "epochs", "seed", "params", "train_accuracy", "test_accuracy")
# The settings go between the last two of these.
NAMED = (
    *REQUIRED,
    *("train_seconds", "device", "precision", "ranks", "weights_sha256", "status", "variant", "chance", "train_flops"),
    *("train_digit_accuracy", "test_digit_accuracy", "train_loss", "test_loss", "cell", "source", "commit"),
    "test_curve",
)
WHOLE = ("n", "epochs", "seed", "params")
SHARES = ("train_accuracy", "test_accuracy", "test_macro_f1", "test_majority_accuracy")
SCORES = ("test_loss", "test_perplexity", "test_bits_per_byte")
FILE = ("task.path", "task.digest")  # a user's file: its name, and a hash of its content
TEXT = (
    *("task", "protocol", "model", "size", "weights_sha256", "variant", "cell", "source", "commit"),
    *(*FILE, "init", "test_confusion", "test_curve"),
)
MAX_BYTES = 500_000_000


def csv_text(results: pd.DataFrame) -> str:
    """An apostrophe keeps a spreadsheet from running text that begins like a formula."""

    def as_text(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(FORMULA, value) else value

    text_columns = results.select_dtypes(exclude=["number", "bool"]).columns
    safe = results.assign(**{name: results[name].map(as_text) for name in text_columns})
    return safe.to_csv(index=False, lineterminator="\n")


def read_results(path: Path) -> pd.DataFrame:
    """Also after a spreadsheet has saved it: another separator, decimal commas, a title, empty rows."""
    with refusing():
        lines = io.StringIO(read_text(path, MAX_BYTES)).readlines()
    start = next((i for i, line in enumerate(lines) if re.search(r"test[_ ]accuracy", line, re.IGNORECASE)), None)
    if start is None:
        raise UserError(f"{path} has no test_accuracy column. Name a results.csv from a report, or a folder of runs.")
    separator = max(",;\t|", key=lines[start].count)
    try:
        cells = pd.read_csv(
            io.StringIO("".join(lines[start:])),
            sep=separator,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            index_col=False,
        )
    except pd.errors.ParserError as error:
        raise UserError(f"{path} cannot be read as a table: {str(error).strip()}") from None
    if "test_accuracy" not in lines[start]:  # the whole header has been restyled
        cells.columns = [name if name.startswith("Unnamed: ") else name.lower() for name in cells.columns]
    cells.columns = [_column_name(name) for name in cells.columns]
    if twice := cells.columns[cells.columns.duplicated()].tolist():
        raise UserError(f"{path} has the column {twice[0]} twice. Remove one.")
    if missing := [name for name in (*REQUIRED, "variant", "cell") if name not in cells]:
        raise UserError(f"{path} lacks the columns {', '.join(missing)}. Keep every column that the report wrote.")
    cells.index += start + 2  # line numbers
    cells = cells.fillna("").apply(lambda column: column.str.strip().str.replace(f"^'(?={FORMULA})", "", regex=True))
    cells = cells.loc[(cells != "").any(axis=1), ~cells.columns.str.startswith("Unnamed: ")]
    results = pd.DataFrame({name: _typed(cells[name], path) for name in cells.columns})
    for name in (*CELL, "variant"):
        usual = results.groupby("cell")[name].transform("first")
        _require(results[name] == usual, cells[name], path, "as in the first row with that cell")
    scored = results.filter(items=HEADLINES).notna().any(axis=1)
    return results.assign(status=scored.map({True: "finished", False: "diverged"}))


def _column_name(header: str) -> str:
    plain = header.strip().lower().replace(" ", "_")
    return plain if plain in NAMED else header.strip()


def _typed(column: pd.Series, path: Path) -> pd.Series:
    name = column.name
    if name in TEXT:
        if name in (*CELL, "cell"):
            _require(column != "", column, path, "a name")
        if name == "test_curve":
            is_curve = column.str.fullmatch(r"((\d+(\.\d+)?(e[+-]\d+)?|inf)( |$))*")
            _require(is_curve, column, path, "numbers between spaces")
        if name == "test_confusion":
            _require(column.map(_is_confusion), column, path, "as the report wrote it")
        if name not in NAMED:  # only some runs have it
            return column.where(column != "")
        return column.str.lower() if name == "size" else column
    plain = column.str.replace(r"[,.'\s](?=\d{3}\b)", "", regex=True) if name in WHOLE else column.str.replace(",", ".")
    numbers = pd.to_numeric(plain.str.removesuffix("%"), errors="coerce")
    numbers = numbers.where(~plain.str.endswith("%"), numbers / 100)
    if name in WHOLE:
        _require((numbers % 1 == 0) & numbers.between(0, 2**53), column, path, "a whole number")
        return numbers.astype(int)
    if name in ("ranks", "train_flops", "chance"):
        _require((numbers % 1 == 0 if name == "ranks" else numbers.notna()) | (column == ""), column, path, "a number")
    if name in SCORES:
        _require(numbers.notna() | (column == ""), column, path, "a number")
    if name in SHARES:
        _require(numbers.between(0, 1) | (column == ""), column, path, "a number from 0 to 1")
    return numbers if (numbers.notna() | (column == "")).all() else column


def _is_confusion(text: str) -> bool:
    try:
        rows = json.loads(text or "{}").values()
        return all(len(row) == len(rows) and all(type(count) is int for count in row) for row in rows)
    except (ValueError, AttributeError, TypeError):
        return False


def _require(good: pd.Series, column: pd.Series, path: Path, wanted: str) -> None:
    if not good.all():
        line = good.idxmin()
        raise UserError(f"{path}, line {line}: {column.name} is {column[line][:40]!r}, but must be {wanted}.")
