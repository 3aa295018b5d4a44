"""results.csv: its columns, and writing and reading it."""

import contextlib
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
from experiments.spec.settings import size_name

CELL = ("task", "protocol", "model", "size", "n")
REQUIRED = (*CELL, "epochs", "seed", "params", "train_accuracy", "test_accuracy")
# Older files lack these, or have a user's tag by the name.
LATER = ("floor", "target_floor", "state_size", "steps", "solved_step", "max_epochs", "tuned", "tuning", "curve_epochs")
# The settings go between the last two of these.
NAMED = (
    *REQUIRED,
    *("train_seconds", "device", "precision", "ranks", "weights_sha256", "status", "variant", "chance", "train_flops"),
    *("train_digit_accuracy", "test_digit_accuracy", "train_loss", "test_loss", "cell", "source", "commit"),
    *LATER,
    "test_curve",
)
WHOLE = ("n", "epochs", "seed", "params")
OPTIONAL_WHOLE = ("ranks", "state_size", "steps", "solved_step", "max_epochs")
SHARES = (
    *("train_accuracy", "test_accuracy", "train_digit_accuracy", "test_digit_accuracy"),
    *("test_macro_f1", "test_majority_accuracy", "chance", "floor", "target_floor"),
)
NUMBERS = ("train_seconds", "train_flops", "train_loss", "test_loss", "test_perplexity", "test_bits_per_byte")
FILE = ("task.path", "task.digest")  # a user's file: its name, and a hash of its content
TEXT = (
    *("task", "protocol", "model", "size", "device", "precision", "weights_sha256", "status", "variant", "cell"),
    *("source", "commit", "tuned", "tuning", "curve_epochs", "test_curve", *FILE, "init", "test_confusion"),
)
_NUMBER = r"\d+(\.\d+)?(e[+-]\d+)?"
FORMS = {
    "test_curve": (rf"(({_NUMBER}|inf|nan)( |$))*", "numbers between spaces"),
    "curve_epochs": (rf"({_NUMBER}( |$))*", "numbers between spaces"),
    "tuned": ("yes|edge|", "yes, edge or empty"),
    "tuning": (rf"(validation_\w+( {_NUMBER}:({_NUMBER}|inf|nan))+)?", "a score's name, and then RATE:SCORE pairs"),
}
MISSING = ["NA", "NaN"]  # as R and others write an empty cell
MAX_BYTES = 500_000_000
EXCEL_CELL = 32_767  # the most that a cell holds, in UTF-16's units
PIECE = 16_000  # characters, which may take two units each
JOINT = "..."  # at both sides of a cut, so that no piece is trimmed, or read as a number or a formula


def complete(results: pd.DataFrame) -> pd.DataFrame:
    """With every named column, in the file's order, and with one type whatever its source."""
    others = sorted(set(results.columns) - set(NAMED))
    frame = results.reindex(columns=[*NAMED[:-1], *others, NAMED[-1]])
    types = dict.fromkeys(OPTIONAL_WHOLE, "Int64") | {name: "float" for name in NAMED if name in (*SHARES, *NUMBERS)}
    texts = {name: frame[name].astype(object).fillna("").astype(str) for name in NAMED if name in TEXT}
    return frame.astype(types).assign(**texts).infer_objects()


def variant_words(variant: str) -> dict[str, str]:
    """Each setting that a variant names, with its value as it is spelt there."""
    return dict(re.findall(r"([^\s=]+)=(.*?)(?= [\w.-]+=|\Z)", variant, re.DOTALL))


def column_of(setting: str) -> str:
    if setting == "precision":
        return "precision_setting"
    return f"tag.{setting}" if setting in NAMED else setting


def csv_text(results: pd.DataFrame) -> str:
    """For a spreadsheet: text that begins like a formula gets an apostrophe, and a long one goes on in NAME (2)."""
    columns = {}
    for name, column in results.items():
        if pd.api.types.is_float_dtype(column) and (column % 1 == 0).all():  # keeps its ".0", and so its type
            columns[name] = column.tolist()
            continue
        cells = [_pieces(value) for value in column]
        for i in range(max(map(len, cells), default=1)):
            columns[f"{name} ({i + 1})" if i else name] = [cell[i] if i < len(cell) else "" for cell in cells]
    return pd.DataFrame(columns, dtype=object).to_csv(index=False, lineterminator="\n")


def _pieces(value: Any) -> list[Any]:
    if isinstance(value, float) and value.is_integer():  # as a gap in its column makes of any whole number
        return [int(value)]
    if not isinstance(value, str):
        return [value]
    text = f"'{value}" if re.match(f"'*{FORMULA}", value) else value
    if len(text.encode("utf-16-le", "surrogatepass")) // 2 <= EXCEL_CELL:
        return [text]
    first, *middle, last = (text[start : start + PIECE] for start in range(0, len(text), PIECE))
    return [first + JOINT, *(JOINT + piece + JOINT for piece in middle), JOINT + last]


def _rejoined(cells: pd.DataFrame) -> pd.DataFrame:
    pieces = [match for name in cells if (match := re.fullmatch(r"(.+) \((\d+)\)", name)) and match[1] in cells]
    for match in sorted(pieces, key=lambda match: int(match[2])):
        start, rest = cells[match[1]], cells.pop(match[0])
        cells[match[1]] = start.where(rest == "", start.str.removesuffix(JOINT) + rest.str.removeprefix(JOINT))
    return cells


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
    cells = cells.loc[:, ~cells.columns.str.startswith("Unnamed: ")]
    if "test_accuracy" not in lines[start]:  # the whole header has been restyled
        cells.columns = cells.columns.str.lower()
    cells.columns = [_column_name(name) for name in cells.columns]
    if twice := cells.columns[cells.columns.duplicated()].tolist():
        raise UserError(f"{path} has the column {twice[0]} twice. Remove one.")
    if missing := [name for name in (*REQUIRED, "variant", "cell") if name not in cells]:
        raise UserError(f"{path} lacks the columns {', '.join(missing)}. Keep every column that the report wrote.")
    cells.index += start + 2  # line numbers
    cells = _rejoined(cells.fillna("").apply(lambda column: column.str.strip()).replace(MISSING, ""))
    cells["variant"] = cells["variant"].str.replace("\xa0", " ")
    cells = _ungrouped(cells)
    cells = cells.apply(lambda column: column.str.replace(f"^'(?='*{FORMULA})", "", regex=True))
    cells = cells[(cells != "").any(axis=1)]
    words = {variant: variant_words(variant) for variant in cells["variant"].unique()}
    if not set(LATER) <= set(cells.columns):
        cells = cells.rename(columns={name: column_of(name) for own in words.values() for name in own if name in LATER})
    results = pd.DataFrame({name: _typed(cells[name], path) for name in cells.columns})
    for name in (*CELL, "variant"):
        usual = results.groupby("cell")[name].transform("first")
        _require(results[name] == usual, cells[name], path, "as in the first row with that cell")
    if "curve_epochs" in results and "test_curve" in results:
        epochs, points = (results[name].str.split().str.len() for name in ("curve_epochs", "test_curve"))
        _require((epochs == points) | (epochs * points == 0), cells["curve_epochs"], path, "as long as test_curve")
    _restore_tags(results, words)
    scored = results.filter(items=HEADLINES).notna().any(axis=1)
    return results.assign(status=scored.map({True: "finished", False: "diverged"}))


def _column_name(header: str) -> str:
    name = re.sub(r" (?!\()", "_", header.strip())  # but for a piece's number
    return name.lower() if name.lower() in NAMED else name


def _ungrouped(cells: pd.DataFrame) -> pd.DataFrame:
    """Without the marks between thousands. The scores, which stay far below 1,000, show which mark is decimal."""
    small = cells.filter(items=[*SHARES, "train_loss", "test_loss"])
    group, decimal = (".", ",") if any(small[name].str.contains(",").any() for name in small) else (",", ".")
    mark = rf"[{group}'\s]"
    for name in cells.columns.difference(TEXT):
        is_grouped = cells[name].str.fullmatch(rf"[1-9]\d{{0,2}}({mark}\d{{3}})+([{decimal}]\d+)?")
        cells[name] = cells[name].mask(is_grouped, cells[name].str.replace(mark, "", regex=True))
    return cells


def _typed(column: pd.Series, path: Path) -> pd.Series:
    name, is_empty = column.name, column == ""
    if name in TEXT:
        return _text(column, path)
    if name in WHOLE or name in OPTIONAL_WHOLE:
        numbers = _whole_numbers(column)
        _require(numbers.notna() | (is_empty & (name not in WHOLE)), column, path, "a whole number")
        return numbers.astype(int if name in WHOLE else "Int64")
    numbers = _numbers(column)
    if name in NUMBERS:
        _require(numbers.notna() | is_empty, column, path, "a number")
    if name in SHARES:
        _require(numbers.between(0, 1) | is_empty, column, path, "a number from 0 to 1")
    if (numbers.notna() | is_empty).all():
        return numbers
    truths = column.str.lower().map({"true": True, "false": False})
    values = column.astype(object).mask(is_empty).mask(truths.notna(), truths)
    return values.mask(numbers.notna(), numbers).infer_objects()


def _text(column: pd.Series, path: Path) -> pd.Series:
    name = column.name
    if name in (*CELL, "cell"):
        _require(column != "", column, path, "a name")
    if name in ("test_curve", "curve_epochs"):  # a spreadsheet takes a single point for a number
        column = column.str.replace(",", ".").str.lower()
    if name in FORMS:
        _require(column.str.fullmatch(FORMS[name][0]), column, path, FORMS[name][1])
    if name == "test_confusion":
        _require(column.map(_is_confusion), column, path, "as the report wrote it")
    if name == "size":
        counts = _whole_numbers(column).dropna()
        return column.str.lower().mask(column.index.isin(counts.index), counts.map(lambda count: str(size_name(count))))
    return column if name in NAMED else column.where(column != "")  # only some runs have the others


def _numbers(column: pd.Series) -> pd.Series:
    plain = column.str.replace(",", ".").str.removesuffix("%")
    numbers = pd.to_numeric(plain, errors="coerce")
    if pd.api.types.is_float_dtype(numbers):  # `to_numeric` can be out in the last digit
        numbers = plain.where(numbers.notna(), "nan").map(float).astype(float)
    return numbers.where(~column.str.endswith("%"), numbers / 100)


def _whole_numbers(column: pd.Series) -> pd.Series:
    numbers = _numbers(column.str.replace(r"[,.'\s](?=\d{3}\b)", "", regex=True))
    return numbers.where((numbers % 1 == 0) & numbers.between(0, 2**53))


def _restore_tags(results: pd.DataFrame, words: dict[str, dict[str, str]]) -> None:
    """Only the variant tells that a tag such as 007 or "7" is text, and only it survives a spreadsheet."""
    typed: dict[str, list[tuple[pd.Index, Any]]] = {}
    for variant, rows in results.groupby("variant").groups.items():
        for setting, value in words[variant].items():
            typed.setdefault(column_of(setting), []).append((rows, _value(value)))
    for name in results.columns.intersection(list(typed)).difference(TEXT):
        if any(isinstance(value, str) or (type(value) is int and abs(value) > 2**53) for _, value in typed[name]):
            results[name] = results[name].astype(object)
            for rows, value in typed[name]:
                if value is not None and not isinstance(results.at[rows[0], name], str):
                    results.loc[rows, name] = value
            results[name] = results[name].infer_objects()


def _value(spelling: str) -> Any:
    """A variant spells a number in Python's way, and in no other."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            if str(kind(spelling)) == spelling:
                return kind(spelling)
    return {"true": True, "false": False, "null": None}.get(spelling, re.sub(r'^"(.*)"$', r"\1", spelling))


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
