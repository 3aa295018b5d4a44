"""`decoylab tune`: a grid of rates, a choice on validation data, then fresh seeds at the chosen rate."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from experiments.analysis import tuning
from experiments.commands.train import split_flags
from experiments.common import files, signals
from experiments.common.errors import UserError
from experiments.common.terminal import say, say_table, warn
from experiments.launching import allocation
from experiments.runs.jobs import Job

if TYPE_CHECKING:
    from experiments.config.plan import Plan

HELP = f"""usage: decoylab tune [name=value ...]

Trains each cell at every rate of a grid, picks the rate with the best validation accuracy (on text, the lowest
loss), and then trains the seeds that you asked for at that rate. It takes the settings of `decoylab train`, with
protocol=fair by default unless there is a task.path, and:

  lr=A,B,...      the grid (default: {len(tuning.GRID)} rates from {tuning.GRID[0]} to {tuning.GRID[-1]})
  tune.seeds=3    seeds at each rate, counting up from {tuning.FIRST_SEED}

example: decoylab tune model=gru,ffn n=10 seeds=10"""


def main(words: Sequence[str]) -> int:
    if "-h" in words or "--help" in words:
        say(HELP)
        return 0
    overrides, show_config = split_flags(words)
    if show_config:
        raise UserError("tune has no --cfg. Use dry_run=true to see its plan.")
    if allocation.is_rank():
        raise UserError("tune cannot run as the tasks of srun. Start it once, with devices= or launcher=slurm.")
    given = {name.lstrip("+"): value for name, _, value in (word.partition("=") for word in overrides)}
    seeds = given.get("tune.seeds", "3")
    if not (seeds.isdecimal() and 1 <= int(seeds) <= 1000):
        raise UserError(f"tune.seeds={seeds}: must be a whole number from 1 to 1000.")
    common = [word for word in overrides if word.lstrip("+").partition("=")[0] != "tune.seeds"]
    if "task.path" not in given:  # the tasks that read a file have protocols of their own
        common.insert(0, "protocol=fair")
    if "lr" not in given:
        common.append(f"lr={','.join(map(str, tuning.GRID))}")
    with signals.restored():
        signals.listen(signals.WARNINGS)
        return _tune(common, int(seeds))


def _tune(words: list[str], seeds: int) -> int:
    from experiments.commands import outcome, sweep
    from experiments.config.plan import make_plan
    from experiments.spec.building import task_of

    candidates = make_plan(words)  # the final runs, at every rate
    home = candidates.options.out / ".tuning"  # hidden from reports, where the winning seeds would flatter a cell
    grid = make_plan([*words, f"seed={tuning.FIRST_SEED}", f"seeds={seeds}", f"out={home}"])
    for job in candidates.jobs:
        if not job.cell.params:
            raise UserError(f"model={job.cell.settings.model.name} counts, and has no rate to tune. Leave it out.")
        if not job.cell.settings.protocol.validation and "validation" not in task_of(job.cell).splits:
            raise UserError("tuning needs a validation split. Use protocol=fair, or set protocol.validation=0.1.")
        if set(job.seeds) & set(grid.jobs[0].seeds):
            raise UserError(f"seeds from {tuning.FIRST_SEED} on are for tuning. Report on others, such as seed=0.")
    if len(grid.jobs) == len({tuning.contest(job) for job in grid.jobs}):
        raise UserError("tuning needs several rates. Give a list, as in lr=1e-3,2e-3,4e-3, or leave lr out.")

    failures = sweep.execute(grid)
    if isinstance(failures, int):
        return failures
    if any(job.record(seed).missing(job.epochs) for job in grid.jobs for seed in job.seeds):
        outcome.show_problems(grid, failures)
        return 1
    chosen = _choose(grid, candidates)
    final = [job for job in candidates.jobs if chosen[tuning.contest(job)] == job.cell.settings.lr]
    return sweep.carry_out(dataclasses.replace(candidates, jobs=final, report=candidates.report or "tune"))


def _choose(grid: "Plan", candidates: "Plan") -> dict[str, float]:
    """Shows and stores the trials, and returns each contest's rate."""
    from experiments.reporting.drawing import rendered
    from experiments.reporting.results import results_of
    from experiments.reporting.results_file import csv_text
    from experiments.reporting.views import setting_figure

    results = results_of(run for job in grid.jobs for run in job.runs)
    score = "validation_accuracy" if "validation_accuracy" in results else "validation_loss"
    contests: dict[str, list[Job]] = {}
    for job in grid.jobs:
        contests.setdefault(tuning.contest(job), []).append(job)
    chosen, rows, doubts = {}, [], []
    for key, jobs in contests.items():
        trials = [tuning.Trial.of(job) for job in jobs]
        best = tuning.best(trials)
        title = " ".join(word for word in jobs[0].cell.title.split() if not word.startswith("lr="))
        if best.accuracy == 0 and math.isinf(best.loss):
            raise UserError(f"{title} diverged at every rate. Give a grid of lower ones with lr=.")
        chosen[key] = best.lr
        rows.append((title, f"{best.lr:g}", f"{best.loss:.4f}", f"{best.accuracy:.1%}"))
        if tuning.is_at_edge(trials):
            doubts.append(f"{title}: the best rate, {best.lr:g}, is at the grid's edge. Widen the grid with lr=.")
    say()
    header = ("cell", "chosen lr", "validation loss", "validation accuracy")
    width = len(header) - (score == "validation_loss")
    say_table(header[:width], [row[:width] for row in rows])
    for doubt in doubts:
        warn(doubt)

    figure = setting_figure(results, "lr", score=score)
    folder = candidates.options.out / "reports" / (candidates.report or "tune")
    files.write_all(folder, {"tuning.csv": csv_text(results), **rendered(figure, "tuning")})
    say(f"The grid's results: {folder / 'tuning.csv'}\n")
    return chosen
