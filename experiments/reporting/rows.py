"""What run folders hold, as rows of results."""

import csv
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from experiments.common.errors import UserError
from experiments.common.scores import SOLVED, headline
from experiments.reporting.results_file import column_of
from experiments.runs.folder import METRICS, Run
from experiments.runs.record import Record, Result
from experiments.runs.tuned import read_rate
from experiments.spec.settings import CellSpec, as_text, short_name

Metrics = list[dict[str, float]]


def read_runs(runs: Iterable[Run], warnings: list[str]) -> pd.DataFrame:
    """A run that a plan names gives the rows up to the count that the plan asks for."""
    rows: list[dict[str, Any]] = []
    for run in runs:
        try:
            record = run.read()
        except UserError as error:
            warnings.append(str(error))
            continue
        if record:
            shared = describe(record.cell, record.seed) | _tuning(run)
            own = _rows(record, _metrics(run, record, warnings), getattr(run, "epochs", ()))
            rows += [shared | row for row in own]
            if record.status not in ("finished", "diverged"):
                warnings.append(f"{run.path} has not finished: {record.error or f'it is at epoch {record.epoch}'}.")
    return pd.DataFrame(rows)


def _metrics(run: Run, record: Record, warnings: list[str]) -> Metrics:
    if not record.results:
        return []
    try:
        rows = csv.DictReader((run.path / METRICS).read_text().splitlines())
        return [{"epoch": float(row["epoch"])} | {name: float(v) for name, v in row.items() if v} for row in rows]
    except (OSError, ValueError, TypeError, KeyError, csv.Error):
        warnings.append(f"{run.path / METRICS} is unreadable, so that run has no learning curve.")
        return []


def _tuning(run: Run) -> dict[str, str]:
    rate = read_rate(run.path.parent)
    if rate is None:
        return {}
    grid = " ".join(f"{lr:g}:{score:.4g}" for lr, score in sorted(rate.grid.items()))
    return {"tuned": "edge" if rate.is_at_edge else "yes", "tuning": f"{rate.score} {grid}"}


def describe(cell: CellSpec, seed: int) -> dict[str, Any]:
    """The columns that say which run a row is of."""
    own = cell.settings.flat(tags=False)
    tags = {column_of(name): value for name, value in cell.settings.flat().items() if name not in own}
    settings = {name: as_text(value) if isinstance(value, list) else value for name, value in (tags | own).items()}
    settings["precision_setting"] = settings.pop("precision")
    settings |= {name: short_name(settings[name]) for name in cell.inputs}  # a report may be published
    if "task.path" in cell.inputs:
        settings["task.digest"] = cell.inputs["task.path"]
    settings |= {"size": str(cell.settings.size), "seed": seed, "params": cell.params}
    settings |= {"chance": cell.chance, "floor": cell.floor, "target_floor": cell.target_floor}
    return settings | {"variant": cell.variant, "cell": cell.key, "source": cell.source}


def _rows(record: Record, metrics: Metrics, wanted: Iterable[int]) -> Iterator[dict[str, Any]]:
    asked = {*record.asked, *wanted}
    last = max(wanted, default=max(asked, default=0))
    counts = asked | {result.epochs for result in record.results[: -1 if record.stopped else None]}
    counts |= {count for count in record.cell.record if count < last}
    earlier = 0
    for count in sorted(count for count in counts if not wanted or count <= last):
        if result := record.result(count):
            stopped = record.stopped and result is record.results[-1]
            yield _row(record, result, metrics, earlier) | ({"max_epochs": count} if stopped else {})
            earlier = result.epochs
        elif record.status == "diverged" and count > record.epoch:
            yield {"epochs": count, "status": "diverged"}


def _row(record: Record, result: Result, metrics: Metrics, earlier: int) -> dict[str, Any]:
    """Its curve is the stretch since the `earlier` count."""
    so_far = [row for row in metrics if row["epoch"] <= result.epochs]
    reached = so_far[-1]["epoch"] if so_far and record.stopped else result.epochs
    points = [row for row in so_far if row["epoch"] > earlier and headline(row) in row]
    epochs = [row["epoch"] for row in points]
    is_usual = not points or epochs == list(range(earlier + 1, result.epochs + 1))
    solved = (int(row["step"]) for row in so_far if row.get("validation_accuracy", 0) >= SOLVED)
    return result.model_dump() | {
        "status": "finished",
        "train_flops": record.epoch_flops and round(record.epoch_flops * reached),
        "state_size": record.state_size,
        "solved_step": next(solved, None),
        "test_curve": " ".join(f"{row[headline(row)]:.4g}" for row in points),
        "curve_epochs": "" if is_usual else " ".join(f"{epoch:.6g}" for epoch in epochs),
    }
