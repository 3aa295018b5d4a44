"""Which row of a sheet is its header."""

import itertools
import re
import unicodedata
from collections import Counter

from data.sheets.rows import HEADER_WITHIN, Rows

SAMPLE = 1000  # rows that a guess looks at


def plain_name(header: str) -> str:
    return re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", header)).strip().casefold()


def known_header(rows: Rows, names: set[str]) -> int:
    """The number of the early row with the most of `names`, or 0."""
    scores = {
        number: (len(names & set(map(plain_name, row))), sum(map(bool, row)))
        for number, row in itertools.islice(rows.items(), HEADER_WITHIN)
    }
    best = max(scores, key=scores.__getitem__, default=0)
    if not best or not scores[best][0]:
        return 0
    known, filled = scores[best]
    if known > 1:
        return best
    # A lone word such as "comment" is a value if rows stand above it, a sentence beside it, or its like in its column.
    place, word = next((i, plain_name(cell)) for i, cell in enumerate(rows[best]) if plain_name(cell) in names)
    above = [rows[number] for number in scores if number < best and scores[number][1] >= filled]
    others = (row for row in itertools.islice(rows.values(), SAMPLE) if row != rows[best] and len(row) > place)
    is_value = (
        sum(not row[0].endswith(":") for row in above) > 2
        or any(map(_is_sentence, rows[best]))
        or any(plain_name(row[place]) == word for row in others)
    )
    return 0 if is_value else best


def title_rows(rows: Rows) -> list[int]:
    """Where there are several columns, the leading rows with a single cell that is no sentence."""
    filled = {number: sum(map(bool, row)) for number, row in itertools.islice(rows.items(), SAMPLE)}
    if Counter(filled.values()).most_common(1)[0][0] == 1:
        return []
    return list(itertools.takewhile(lambda number: filled[number] == 1 and not _is_sentence(rows[number][-1]), filled))


def guessed_header(rows: Rows) -> int:
    """The first row's number, if it has only short names, none like the cells below, and one plainly unlike them."""
    (number, first), *rest = itertools.islice(rows.items(), SAMPLE)
    below = [list(filter(None, cells)) for cells in itertools.zip_longest(*(row for _, row in rest))]
    columns = [(name, cells) for name, cells in zip(first, below, strict=False) if name and cells]
    if len(columns) < 2:
        return 0
    if first == [str(place) for place in range(len(first))]:  # as pandas numbers them
        return number
    are_names = all(re.fullmatch(r"[^\W\d][\w.:-]*( [\w()]+){0,2}(?<!\.)|#", name) for name, _ in columns)
    recurs = any(_shape(name) in map(_shape, cells) for name, cells in columns)
    return number if are_names and not recurs and any(_stands_out(*column) for column in columns) else 0


def _shape(cell: str) -> str:
    """The same for codes such as Q1 and Q2."""
    return re.sub(r"\d+", "0", cell.casefold())


def _stands_out(name: str, cells: list[str]) -> bool:
    """Whether it stands over sentences, over numbers, or over a few values that repeat."""
    over_sentences = name.count(" ") < 2 and 2 * sum(cell.count(" ") > 1 for cell in cells) > len(cells)
    over_numbers = all(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in cells)
    return over_sentences or over_numbers or 3 * len(set(cells)) <= len(cells)


def _is_sentence(cell: str) -> bool:
    return cell.count(" ") > 1 and cell.endswith(".")
