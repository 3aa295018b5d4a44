"""What run folders hold, as rows of results."""

import csv
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from experiments.common.errors import UserError
from experiments.common.scores import headline
from experiments.reporting.results_file import NAMED
from experiments.runs.folder import METRICS, Run
from experiments.runs.record import Record
from experiments.spec.settings import Cell, short_name, spelt


def read_runs(runs: Iterable[Run], warnings: list[str]) -> pd.DataFrame:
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
