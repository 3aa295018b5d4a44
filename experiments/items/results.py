"""A finished list of items, and its files."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.sheets.writing import sheet_bytes
from experiments.common.errors import UserError
from experiments.common.files import replace
from experiments.common.outputs import check_output, check_writable
from experiments.items.records import Dropped, Item

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Drafts:
    items: list[Item]
    rejected: list[Dropped]
    settings: dict[str, Any]  # what the JSON file holds
    warnings: list[str]

    def table(self) -> "pd.DataFrame":
        import pandas as pd  # slow to import

        return pd.DataFrame(self.items, columns=list(Item._fields))

    def reasons(self) -> dict[str, int]:
        return dict(Counter(one.reason for one in self.rejected).most_common())


@dataclass(frozen=True)
class Files:
    out: Path | None
    rejected: Path | None

    def check(self, inputs: Iterable[Path], force: bool) -> None:
        inputs = list(inputs)
        if self.out:
            check_output(self.out, inputs, force)
            check_writable(settings_path(self.out), inputs, force, "the settings file")
        if self.rejected:
            check_output(self.rejected, inputs, force, "--rejected")
        # Windows and macOS ignore the case of names.
        if self.out and self.rejected and str(self.out.resolve()).lower() == str(self.rejected.resolve()).lower():
            raise UserError(f"--out and --rejected are both {self.out}. Choose another name for one.")

    def write(self, drafts: Drafts) -> None:
        if self.out:
            replace(self.out, sheet_bytes(self.out.suffix, Item._fields, drafts.items))
            replace(settings_path(self.out), json.dumps(drafts.settings, indent=2) + "\n")
        if self.rejected:
            replace(self.rejected, sheet_bytes(self.rejected.suffix, Dropped._fields, drafts.rejected))


def settings_path(out: Path) -> Path:
    return out.with_suffix(".json")
