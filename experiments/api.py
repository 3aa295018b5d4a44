"""Training, tuning and the scorecard: what the commands and notebooks both call."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from experiments.analysis import tuning
from experiments.common.errors import UserError
from experiments.common.notices import plain_warnings
from experiments.common.terminal import warn
from experiments.config.overrides import HYDRA_PATHS, Line, Typed, read, single
from experiments.config.plan import make_plan, read_experiment, tuning_defaults
from experiments.launching import allocation
from experiments.launching.executor import execute
from experiments.runs.jobs import Plan
from experiments.runs.problems import Problem, problems_of

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    problems: list[Problem]
    report: Path | None = None


def train(*overrides: str, **settings: Any) -> "pd.DataFrame":
    """What `decoylab train` does, as in `train("model=gpt,gru", n=7, seeds=3)`. Returns their rows of results.csv.

    A list sweeps a setting. `model`, `task` and `optimizer` also take a class, and `callbacks` and `logger` Lightning's
    objects. Bad settings and failed runs raise UserError. An interrupt saves the work, and is then raised again.
    """
    with _as_found():
        return _rows(carry_out(read(overrides, settings)))


def tune(*overrides: str, **settings: Any) -> "pd.DataFrame":
    """What `decoylab tune` does. It takes what `train` takes, and returns the rows of the runs at the chosen rates."""
    with _as_found():
        return _rows(carry_out(read(overrides, settings), tunes=True))


@contextlib.contextmanager
def _as_found() -> Iterator[None]:
    """Under torch's usual settings, whatever the caller's are, and with the caller's put back."""
    dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        with plain_warnings(), torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_default_dtype(dtype)


def _rows(outcome: Outcome | None) -> "pd.DataFrame":
    from experiments.reporting.results import results_of

    if outcome is None:
        return results_of([])
    if failed := [problem.text for problem in outcome.problems if not problem.has_diverged]:
        raise UserError("\n".join(failed))
    for problem in outcome.problems:
        warn(problem.text)
    return results_of(outcome.plan.runs)


def carry_out(typed: Line, tunes: bool = False) -> Outcome | None:
    """None if the runs were not seen to their end, as in a dry run."""
    try:
        usual = read_experiment(typed).get("tune")
        tunes = tunes or bool(usual and "lr" not in typed)
        outcome = tuned(typed, usual or {}) if tunes else _executed(make_plan(typed))
    except UserError:
        if allocation.is_follower():  # rank 0 says the same
            return None
        raise
    if outcome is None or not outcome.plan.report:
        return outcome
    from experiments.reporting.growing import extend_report  # pandas and Matplotlib take a second to import

    return dataclasses.replace(outcome, report=extend_report(outcome.plan))


def _executed(plan: Plan) -> Outcome | None:
    failures = execute(plan)
    return None if failures is None else Outcome(plan, problems_of(plan, failures))


def tuned(typed: Line, usual: dict[str, Any], lines: list[Line] | None = None) -> Outcome | None:
    """A grid of rates, a choice on validation data, and then fresh seeds. `usual` may hold an `lr` and `seeds`."""
    if allocation.is_rank():
        raise UserError("tune cannot run as the tasks of srun. Start it once, with devices= or launcher=slurm.")
    seeds = single(typed, "tune.seeds") if "tune.seeds" in typed else usual.get("seeds", 3)
    if type(seeds) is not int or not 1 <= seeds <= 1000:
        raise UserError(f"tune.seeds={seeds}: must be a whole number from 1 to 1000.")
    line = {name: Typed([value]) for name, value in tuning_defaults(typed).items()}
    line |= {"lr": Typed(list(usual.get("lr", tuning.GRID)))} | typed
    line.pop("tune.seeds", None)

    candidates = make_plan(line, lines)  # the final runs, at every rate
    # Hidden from reports, where the winning seeds would flatter a cell.
    trial = {"seed": tuning.FIRST_SEED, "seeds": seeds, "out": candidates.options.out / ".tuning"}
    line = {name: own for name, own in line.items() if name not in HYDRA_PATHS}
    grid = make_plan(line | {name: Typed([value]) for name, value in trial.items()}, lines)
    tuning.check(grid, candidates)
    outcome = _executed(grid)
    if outcome is None:
        return None
    if failed := [problem for problem in outcome.problems if not problem.has_diverged]:
        return Outcome(dataclasses.replace(grid, report=None), failed)
    return _executed(tuning.choose(grid, dataclasses.replace(candidates, report=candidates.report or "tune")))
