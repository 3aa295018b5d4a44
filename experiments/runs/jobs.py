"""Work to do: some seeds of one cell, up to some epoch counts."""

import contextlib
from collections.abc import Hashable, Iterable
from pathlib import Path

from experiments.common import files
from experiments.common.errors import UserError
from experiments.common.terminal import spans
from experiments.runs.folder import Run, claim
from experiments.runs.record import Record
from experiments.spec.settings import Cell, Checked

ERROR_LOG = "error.log"


class Job(Checked):
    cell: Cell
    folder: Path  # the cell's
    seeds: list[int]
    epochs: list[int]  # ascending

    @property
    def runs_by_seed(self) -> dict[int, Run]:
        return {seed: Run.of(self.folder, seed) for seed in self.seeds}

    @property
    def runs(self) -> list[Run]:
        return list(self.runs_by_seed.values())

    @property
    def title(self) -> str:
        return f"{self.cell.title} seed{'s' if len(self.seeds) > 1 else ''} {spans(self.seeds)}"

    @property
    def cost(self) -> int:
        """Roughly in proportion to the arithmetic."""
        return self.cell.params * (self.cell.settings.n + 1) * self.epochs[-1] * len(self.seeds)

    def only(self, seeds: Iterable[int]) -> "Job":
        return self.model_copy(update={"seeds": list(seeds)})

    def record(self, seed: int) -> Record:
        """What is on disk, or the record of a run that has not begun."""
        run = Run.of(self.folder, seed)
        record = run.read() or Record(cell=self.cell, seed=seed)
        if (record.cell.key, record.seed) != (self.cell.key, seed):
            raise UserError(f"{run.path} holds another run. Move it, or set it aside with redo=true.")
        return record


def remaining(job: Job, width: int) -> list[Job]:
    """What is left of `job`, in groups of at most `width` seeds that can train together.

    An unfinished pack stays whole, whatever the width and whichever of its seeds were asked for.
    """
    packs: dict[Path, list[int]] = {}
    alike: dict[Hashable, list[int]] = {}
    for seed, run in job.runs_by_seed.items():
        try:
            record = job.record(seed)
        except UserError:
            alike[run] = [seed]  # to fail alone, with its cause
            continue
        if not (missing := record.missing(job.epochs)):
            continue
        if (pack := run.pack_checkpoint(record)) and record.pack:
            if pack not in packs:
                packs[pack] = [mate for mate in record.pack.seeds if _is_in(job, mate, pack)]
        else:
            start = (record.step, record.epoch) if run.checkpoint.exists() else None
            alike.setdefault((start, missing[-1] > record.epoch), []).append(seed)
    groups = [seeds[i : i + width] for seeds in alike.values() for i in range(0, len(seeds), width)]
    return [job.only(seeds) for seeds in (*packs.values(), *groups)]


def _is_in(job: Job, seed: int, pack: Path) -> bool:
    try:
        return Run.of(job.folder, seed).pack_checkpoint(job.record(seed)) == pack
    except UserError:
        return False


def mark_failed(job: Job, why: str, details: str) -> None:
    """Keeps the cause for `decoylab status`, where the disk allows."""
    for seed, run in job.runs_by_seed.items():
        with contextlib.suppress(UserError, OSError), claim([run]):
            record = job.record(seed)
            if record.missing(job.epochs) and record.status != "diverged":
                record.status, record.error = "failed", why
                run.write(record)
                files.replace(run.path / ERROR_LOG, details or why)
