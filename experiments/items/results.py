"""A finished list of items, and its files."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.sheets.columns import Sheet
from data.sheets.rows import Formatted
from data.sheets.writing import header_beside, sheet_bytes
from experiments.common.errors import UserError
from experiments.common.files import replace
from experiments.common.outputs import check_output, check_writable
from experiments.items.records import Dropped, Item

if TYPE_CHECKING:
    import pandas as pd

MAP_SUFFIXES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class Drafts:
    items: list[Item]
    rejected: list[Dropped]
    settings: dict[str, Any]  # what the JSON file holds
    warnings: list[str]
    notes: list[str] = field(default_factory=list)  # how the sheets were read
    header: Sequence[str] = Item._fields
    rows: Sequence[Sequence[object]] = ()  # under that header: the items, after the columns of the user's own sheet

    def table(self) -> "pd.DataFrame":
        import pandas as pd  # slow to import

        rows = [[cell.value if isinstance(cell, Formatted) else cell for cell in row] for row in self.rows]
        return pd.DataFrame(rows or self.items, columns=list(self.header))

    def reasons(self) -> dict[str, int]:
        return dict(Counter(one.reason for one in self.rejected).most_common())


def beside(sheet: Sheet, numbers: Sequence[int], items: Sequence[Item]) -> tuple[list[str], list[list[object]]]:
    """The header and the rows of the items, each after its row of the sheet. No column of the user's is doubled."""
    own = header_beside(sheet, [])
    added = [name for name in Item._fields if name not in sheet.places or own[sheet.places[name]] != name]
    rows = [
        [*sheet.written(number), *(getattr(item, name) for name in added)]
        for number, item in zip(numbers, items, strict=True)
    ]
    return header_beside(sheet, added) + added, rows


@dataclass(frozen=True)
class Files:
    out: Path | None
    rejected: Path | None
    map: Path | None

    def check(self, inputs: Iterable[Path], force: bool) -> None:
        inputs = list(inputs)
        if self.out:
            check_output(self.out, inputs, force)
            check_writable(settings_path(self.out), inputs, force, "the settings file")
        if self.rejected:
            check_output(self.rejected, inputs, force, "--rejected")
        if self.map:
            if self.map.suffix.lower() not in MAP_SUFFIXES:
                raise UserError(f"--map {self.map}: end the file's name in {' or '.join(MAP_SUFFIXES)}.")
            check_writable(self.map, inputs, force, "--map")
        # Windows and macOS ignore the case of names.
        if self.out and self.rejected and str(self.out.resolve()).lower() == str(self.rejected.resolve()).lower():
            raise UserError(f"--out and --rejected are both {self.out}. Choose another name for one.")

    def write(self, drafts: Drafts) -> None:
        if self.out:
            replace(self.out, sheet_bytes(self.out.suffix, drafts.header, drafts.rows))
            replace(settings_path(self.out), json.dumps(drafts.settings, indent=2) + "\n")
        if self.rejected:
            replace(self.rejected, sheet_bytes(self.rejected.suffix, Dropped._fields, drafts.rejected))


def settings_path(out: Path) -> Path:
    return out.with_suffix(".json")
