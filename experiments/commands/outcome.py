"""What a training command says when it ends, from what is on disk."""

import shlex

from experiments.api import Outcome
from experiments.commands.showing import show_run, show_sweep
from experiments.common.terminal import complain, say


def conclude(outcome: Outcome | None) -> int:
    """Returns the exit status: 1 unless every run has all its results."""
    if outcome is None:
        return 0
    plan, first = outcome.plan, outcome.plan.jobs[0]
    records = {run.path: record for run in plan.runs if (record := run.readable_record())}
    if len(plan.runs) > 1:
        show_sweep(plan, records)
    elif (record := records.get(first.paths[0])) and all(map(record.result, first.epochs)):
        show_run(first, record)
    if outcome.report:
        say(f"\nReport: {outcome.report}")
    elif len(plan.runs) > 1 and any(record.results for record in records.values()):
        say(f"\nFor tables and figures: decoylab report {shlex.quote(str(plan.options.out))} --out report")
    for problem in outcome.problems:
        complain(problem.text)
    return 1 if outcome.problems else 0
