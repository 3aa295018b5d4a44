"""Results as a DataFrame: one row for each run and recorded epoch count."""

import csv
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.common.errors import UserError
from experiments.common.scores import headline
from experiments.reporting.results_file import CELL, NAMED, read_results
from experiments.runs.folder import METRICS, Run, find_runs
from experiments.runs.record import Record
from experiments.spec.settings import Cell, short_name, spelt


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
    frames.append(_read_runs(dict.fromkeys(runs), warnings))
    if all(frame.empty for frame in frames):
        why = " ".join(warnings[:3]) or "Name the folder that training wrote to."
        raise UserError(f"{', '.join(map(str, paths))} holds no results. {why}")
    return _tidy(pd.concat([frame for frame in frames if not frame.empty]), warnings)


def results_of(runs: Iterable[Run]) -> pd.DataFrame:
    warnings: list[str] = []
    return _tidy(_read_runs(runs, warnings), warnings)


def _read_runs(runs: Iterable[Run], warnings: list[str]) -> pd.DataFrame:
    rows: list[dict[str, Any]] = []
    for run in runs:
        try:
            record = run.read()
        except UserError as error:
            warnings.append(str(error))
            continue
        if record:
            rows += _rows(record, _curve(run, record, warnings))
            if record.status not in ("finished", "diverged"):
                warnings.append(f"{run.path} has not finished: {record.error or f'it is at epoch {record.epoch}'}.")
    return pd.DataFrame(rows)


def _curve(run: Run, record: Record, warnings: list[str]) -> list[str]:
    if not record.results:
        return []
    try:
        rows = csv.DictReader((run.path / METRICS).read_text().splitlines())
        return [f"{float(row[name]):.4g}" for row in rows if (name := headline(row)) in row]
    except (OSError, ValueError, TypeError, csv.Error):
        warnings.append(f"{run.path / METRICS} is unreadable, so that run has no learning curve.")
        return []


def describe(cell: Cell, seed: int) -> dict[str, Any]:
    """The columns that say which run a row is of."""
    settings = {name: spelt(v) if isinstance(v, list) else v for name, v in cell.settings.flat().items()}
    settings["precision_setting"] = settings.pop("precision")
    settings |= {name: short_name(settings[name]) for name in cell.inputs}  # a report may be published
    if "task.path" in cell.inputs:
        settings["task.digest"] = cell.inputs["task.path"]
    for name in cell.settings.tags.keys() & settings.keys() & set(NAMED):
        settings[f"tag.{name}"] = settings.pop(name)
    settings |= {"size": str(cell.settings.size), "seed": seed, "params": cell.params, "chance": cell.chance}
    return settings | {"variant": cell.variant, "cell": cell.key, "source": cell.source}


def _rows(record: Record, curve: list[str]) -> Iterator[dict[str, Any]]:
    cell = record.cell
    shared = describe(cell, record.seed)
    earlier = 0
    for result in record.results:
        own_curve = curve[earlier : result.epochs] if len(curve) >= result.epochs else []
        own = {"train_flops": record.epoch_flops and record.epoch_flops * result.epochs, "status": "finished"}
        yield shared | result.model_dump() | own | {"test_curve": " ".join(own_curve)}
        earlier = result.epochs
    if record.status == "diverged":
        last = max(record.asked, default=0)
        for epochs in {*record.asked, *(count for count in cell.record if count < last)}:
            if epochs > record.epoch and not record.result(epochs):
                yield shared | {"epochs": epochs, "status": "diverged"}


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
