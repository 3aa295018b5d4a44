"""Test trained models at other lengths, and plot their scores."""

import argparse
import re
from collections.abc import Sequence

from experiments.commands.arguments import Parser, path
from experiments.common import files
from experiments.common.errors import UserError
from experiments.common.terminal import say, spans, warn
from experiments.spec.settings import MAX_N

OF_A_RUN = ("task", "protocol", "model", "size", "n", "epochs", "seed")
FIRST_COLUMNS = (*OF_A_RUN, "tested_n", "test_accuracy", "chance", "reason")


def lengths(text: str) -> list[int]:
    found: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})(?:[:-](\d{1,4}))?(?::([1-9]\d{0,3}))?\s*", part)
        if not match or not 2 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_N:
            raise argparse.ArgumentTypeError(f"give lengths from 2 to {MAX_N}, as in 2:30, 10:100:10 or 5,7")
        found.update(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return sorted(found)


def main(words: Sequence[str]) -> int:
    parser = Parser("evaluate", __doc__, "runs --n 2:30 --out lengths")
    parser.add_argument("runs", type=path, help="a folder of runs")
    parser.add_argument("--n", type=lengths, required=True, help="FIRST:LAST[:STEP], both included, or a list")
    parser.add_out("lengths")
    parser.add_device()
    parser.add_plugins()
    parser.add_trust_code()
    args = parser.parse_args(words)

    import pandas as pd

    from experiments.analysis.lengths import at_lengths
    from experiments.reporting.drawing import rendered
    from experiments.reporting.results_file import csv_text
    from experiments.reporting.rows import describe
    from experiments.reporting.views import setting_figure
    from experiments.runs.folder import find_runs
    from experiments.runs.loading import load_run
    from experiments.spec.building import check_input
    from experiments.training.hardware import pick_device

    device, rows, skipped = pick_device(args.device), [], []
    for folder in find_runs(args.runs):
        try:
            run = load_run(folder.path, args.plugins, trust_code=args.trust_code)
            check_input(run.cell)  # the test split is read from it again
            if not getattr(run.task, "has_length", True):
                raise UserError(f"{run.path}: n has no effect on task={run.settings.task.name}. See decoylab report.")
        except UserError as error:
            skipped.append(str(error))
            continue
        shared = describe(run.cell, run.settings.seed) | {"epochs": run.settings.epochs}
        own = [shared | row for row in at_lengths(run, args.n, device)]
        refused = [row for row in own if "reason" in row]
        why = f"; cannot take n={spans(row['tested_n'] for row in refused)}: {refused[0]['reason']}" if refused else ""
        say(f"{run.cell.title} seed {run.settings.seed}: tested at {len(own) - len(refused)} of the lengths{why}")
        rows += own
    if not rows:
        why = skipped[0] if skipped else "Name the folder that training wrote to."
        raise UserError(f"{args.runs} holds no run with a model to test. {why}")
    for reason in skipped:
        warn(reason)
    results = pd.DataFrame(rows)
    results = results.reindex(columns=[*FIRST_COLUMNS, *results.columns.difference(FIRST_COLUMNS, sort=False)])
    figure = setting_figure(results, "tested_n")
    files.write_all(args.out, rendered(figure, "lengths") | {"lengths.csv": csv_text(results)})
    say(f"Wrote lengths.csv, lengths.png and lengths.pdf in {args.out}")
    return 0
