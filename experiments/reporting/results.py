"""Results as a DataFrame: one row for each run and recorded epoch count."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from experiments.common.errors import UserError
from experiments.reporting.results_file import CELL, NAMED, read_results
from experiments.reporting.rows import read_runs
from experiments.runs.folder import Run, find_runs


def load_results(*paths: str | os.PathLike[str]) -> pd.DataFrame:
    """From folders of runs, or results.csv files. `attrs["warnings"]` names what could not be read or is in doubt."""
    frames, runs = [], []
    warnings: list[str] = []
    for path in (Path(each).expanduser().resolve() for each in paths):
        if not path.exists():
            raise UserError(f"{path} does not exist. Name a folder of runs, or a results.csv.")
        found = [] if path.is_file() else find_runs(path)
        runs += found
        if path.is_file() or (not found and (path / "results.csv").is_file()):
            frames.append(read_results(path if path.is_file() else path / "results.csv"))
    frames.append(read_runs(dict.fromkeys(runs), warnings))
    if all(frame.empty for frame in frames):
        why = " ".join(warnings[:3]) or "Name the folder that training wrote to."
        raise UserError(f"{', '.join(map(str, paths))} holds no results. {why}")
    return _tidy(pd.concat([frame for frame in frames if not frame.empty]), warnings)


def results_of(runs: Iterable[Run]) -> pd.DataFrame:
    warnings: list[str] = []
    return _tidy(read_runs(runs, warnings), warnings)


def _tidy(frame: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    others = sorted(set(frame.columns) - set(NAMED))
    frame = frame.reindex(columns=[*NAMED[:-1], *others, NAMED[-1]])
    frame = frame.sort_values([*CELL, "variant", "cell", "seed", "epochs"], kind="stable", ignore_index=True)
    frame = frame.astype({"ranks": "Int64", "train_flops": float, "chance": float})
    if repeats := int(frame.duplicated(["cell", "seed", "epochs"]).sum()):
        warnings.append(f"{repeats} rows repeat a cell and seed. Tables and figures count each seed once.")
    for (model, task), rows in frame.groupby(["model", "task"]):
        if rows["source"].nunique() > 1:
            warnings.append(f"the runs of {model} on {task} come from different versions of their code.")
    frame.attrs["warnings"] = warnings
    return frame
