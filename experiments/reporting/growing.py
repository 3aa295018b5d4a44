"""A named report in OUT/reports grows with each command: one that names a part of an experiment keeps the rest."""

from pathlib import Path

import pandas as pd

from experiments.common.errors import UserError
from experiments.reporting.report import write_report
from experiments.reporting.results import results_of
from experiments.reporting.results_file import read_results
from experiments.runs.folder import Run, find_runs, folders_by_key
from experiments.runs.jobs import Plan


def with_earlier(plan: Plan, earlier: Path) -> pd.DataFrame:
    """The plan's rows, and those of the other cells in the file `earlier`, unless a cell of the plan replaces one."""
    try:
        listed = set(read_results(earlier)["cell"])
    except UserError:  # there is none yet
        listed = set()
    keys = {job.cell.key for job in plan.jobs}
    # A cell that differs only in a chosen rate, or in a plug-in's code, is an earlier try at the same thing.
    titles = {(job.cell.grid_title, job.epochs[-1]) for job in plan.jobs}
    runs = {run.path: Run(run.path) for run in plan.runs}
    for key, folders in folders_by_key(plan.options.out).items():
        for run in (run for folder in folders if key in listed for run in find_runs(folder)):
            record = run.readable_record()
            if record and (key in keys or (record.cell.grid_title, max(record.asked, default=0)) not in titles):
                runs.setdefault(run.path, run)
    return results_of(runs.values())


def extend_report(plan: Plan) -> Path | None:
    """Returns its page, if there is anything to report."""
    folder = plan.options.out / "reports" / str(plan.report)
    results = with_earlier(plan, folder / "results.csv")
    if results.empty:
        return None
    try:
        return write_report(results, folder, **plan.view)
    except UserError as error:  # a part of the experiment may lack what its own figure needs
        results.attrs["warnings"].append(f"The experiment's own figure is left out: {error}")
        return write_report(results, folder)
