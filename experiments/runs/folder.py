"""Where runs live: OUT/<cell>/seed-<k>/."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from experiments.common import files
from experiments.common.errors import UserError, cause
from experiments.runs.record import FORMAT, Record
from experiments.spec.settings import Cell

RECORD = "run.json"
CHECKPOINT = "checkpoint.pt"
METRICS = "metrics.csv"


class Busy(UserError):
    def __init__(self, runs: list["Run"]) -> None:
        super().__init__("another process is training it. Wait for that one, or stop it.")
        self.runs = runs


@dataclass(frozen=True)
class Run:
    path: Path

    @classmethod
    def of(cls, cell_folder: Path, seed: int) -> "Run":
        return cls(cell_folder / f"seed-{seed}")

    @property
    def checkpoint(self) -> Path:
        return self.path / CHECKPOINT

    def read(self) -> Record | None:
        """None if the run has not begun."""
        file = self.path / RECORD
        try:
            raw = file.read_bytes()
            version = json.loads(raw)["format"]
            if version > FORMAT:
                raise UserError(f"{self.path} has format {version}, and this release reads up to {FORMAT}. Upgrade it.")
            return Record.model_validate_json(raw)
        except FileNotFoundError:
            if not self.checkpoint.exists():
                return None
            why = f"{RECORD} is missing"
        except OSError as error:
            why = cause(error)
        except (ValidationError, ValueError, KeyError, TypeError):
            why = f"{RECORD} is damaged"
        raise UserError(f"{self.path} is unreadable: {why}. Training with redo=true sets it aside and starts again.")

    def write(self, record: Record) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        files.replace(self.path / RECORD, record.model_dump_json(indent=1) + "\n")

    def stored(self, cell: Cell) -> dict[str, str]:
        """The files that its task keeps here, such as a tokenizer."""
        try:
            return {name: (self.path / Path(name).name).read_text("utf-8") for name in cell.stored}
        except FileNotFoundError as error:
            raise UserError(f"{error.filename} is missing. Restore it, or train again with redo=true.") from None

    def pack_checkpoint(self, record: Record) -> Path | None:
        """The checkpoint of the unfinished pack that this run is in, once there is one."""
        path = record.pack and self.path.parent / Path(record.pack.file).name
        return path if path and path.exists() else None

    def is_claimed(self) -> bool:
        if not self._lock_file.exists():
            return False
        try:
            with self._lock():
                return False
        except Timeout:
            return True
        except OSError:  # somebody else's runs, which we may only read
            return False

    @property
    def _lock_file(self) -> Path:
        return self.path.with_name(f".{self.path.name}.lock")  # outside the run, so that the run can be renamed

    def _lock(self) -> FileLock:
        # The operating system's lock dies with its process. A soft lock would outlive it.
        return FileLock(self._lock_file, blocking=False, fallback_to_soft=False, preserve_lock_file=True)


@contextlib.contextmanager
def claim(runs: list[Run]) -> Iterator[None]:
    """Makes this process the only writer of all of `runs`, or raises Busy."""
    with contextlib.ExitStack() as held:

        def take(run: Run) -> bool:
            run.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(run._lock())
            except Timeout:
                return False
            files.remove_drafts(run.path)
            return True

        busy = [run for run in runs if not take(run)]
        if busy:
            time.sleep(0.3)  # `is_claimed` holds a lock for an instant
            busy = [run for run in busy if not take(run)]
        if busy:
            raise Busy(busy)
        yield


def cell_folders(out: Path, cells: Iterable[Cell]) -> dict[str, Path]:
    """By key. An existing folder is known by the key that ends its name; the rest is for people."""
    existing = {path.name.rpartition("-")[2]: path for path in out.iterdir()} if out.is_dir() else {}
    return {cell.key: existing.get(cell.key, out / _folder_name(cell)) for cell in cells}


def _folder_name(cell: Cell) -> str:
    s = cell.settings
    on = Path(s.task.arguments["path"]).stem[:24] if "task.path" in cell.inputs else s.protocol.name
    name = f"{s.task.name}-{on}-{s.model.name}-{s.size}-n{s.n} {cell.variant}"
    name = re.sub(r"(model|task|protocol)\.", "", name).replace("=", "_")
    return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', name)[:80].strip('-.')}-{cell.key}"


def find_runs(root: Path) -> list[Run]:
    """Every run under `root`, or `root` itself. Runs that were set aside count only when named."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Name the folder that training wrote to, such as runs.")
    found = []
    for folder, children, names in os.walk(root):
        if RECORD in names or CHECKPOINT in names:
            found.append(Run(Path(folder)))
            children.clear()
        children[:] = sorted(
            (name for name in children if not re.search(r"^\.|\.old-\d+$", name)),
            key=lambda name: re.sub(r"(?<=seed-)\d+|(?<=-n)\d+", lambda digits: digits.group().zfill(10), name),
        )
    return found


def only_run(root: Path) -> Run:
    runs = find_runs(root)
    if not runs:
        raise UserError(f"{root} holds no run. Name a folder that training wrote to.")
    if len(runs) > 1:
        raise UserError(f"{root} holds {len(runs)} runs. Name one of them, such as {runs[0].path}")
    return runs[0]
