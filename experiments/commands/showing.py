"""The scores of one run or of a sweep, for a terminal."""

import contextlib
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

from experiments.common.errors import UserError
from experiments.common.scores import COMPARED, headline, phrase, shown
from experiments.common.terminal import counted, say, say_table
from experiments.reporting import paper
from experiments.runs.jobs import Job, Plan
from experiments.runs.loading import load_run
from experiments.runs.record import Record
from experiments.spec.building import task_of

SAMPLES = 5
SPLITS = ("train", "validation", "test")
LOSSES = ("loss", "perplexity", "bits_per_byte")
MAX_CLASSES = 20  # in a confusion matrix on a terminal


def _paper_value(job: Job, epochs: int) -> tuple[float, float] | None:
    s = job.cell.settings
    return paper.accuracies(s.task.name, s.protocol.name, s.model.name, s.size, s.n, epochs, job.cell.variant)


def show_run(job: Job, record: Record) -> None:
    for result in filter(None, map(record.result, job.epochs)):
        where = f"{result.train_seconds:.0f} s on {result.device}, {result.precision}"
        say(f"\nAfter {'counting' if job.cell.is_counted else counted(result.epochs, 'epoch')} ({where}):")
        if record.stopped and result is record.results[-1]:
            say(f"  stopped early, at step {result.steps:,}")
        _show_accuracies(result.scores, _paper_value(job, result.epochs))
        if "test_digit_accuracy" in result.scores:
            floor = f"   floor {job.cell.target_floor:.2%}" if job.cell.target_floor else ""
            say(f"  {'per target':<15}{result.scores['test_digit_accuracy']:8.2%}{floor}")
        if headline(result.scores) != "test_accuracy":
            _show_losses(result.scores)
    if job.cell.chance is not None:
        say(f"  {'chance':<15}{job.cell.chance:8.2%}")
    if job.cell.floor and job.cell.floor > 1.001 * (job.cell.chance or 0):
        say(f"  {'floor':<15}{job.cell.floor:8.2%}   with none of the skill")
    _show_classes(result.scores)
    with contextlib.suppress(UserError):  # keep=results leaves no model to ask
        if problems := task_of(job.cell).samples(SAMPLES, record.seed):
            run = load_run(job.runs[0].path, job.cell.plugins)
            say(f"\nTest problems, after {counted(run.settings.epochs, 'epoch')}:")
            for words in problems:
                say(f"  {run.task.ask(run.model, words)}")
    say(f"\nRun folder: {job.runs[0].path}")


def _show_accuracies(scores: Mapping[str, Any], published: tuple[float, float] | None) -> None:
    for i, split in enumerate(("train", "test")):
        if (accuracy := scores.get(f"{split}_accuracy")) is not None:
            say(f"  {split + ' accuracy':<15}{accuracy:8.2%}" + (f"   paper {published[i]:.2%}" if published else ""))
    for name, accuracy in scores.items():
        if part := re.fullmatch(r"(validation|test_n\d+)_accuracy", name):
            say(f"  {part[1].replace('_n', ' at n='):<15}{accuracy:8.2%}")
    for name, words in (("test_macro_f1", "test macro F1"), ("test_majority_accuracy", "majority class")):
        if name in scores:
            say(f"  {words:<15}{scores[name]:8.2%}")


def _show_losses(scores: Mapping[str, Any]) -> None:
    names = [name for name in LOSSES if f"test_{name}" in scores]
    splits = [split for split in SPLITS if f"{split}_loss" in scores]
    rows = [[f"  {split}", *(f"{scores[f'{split}_{name}']:,.3f}" for name in names)] for split in splits]
    say_table(["", *(name.replace("_", " ") for name in names)], rows)
    if math.isinf(scores["test_loss"]):
        say("The model gives the test text zero probability, so its loss is infinite.")


def _show_classes(scores: Mapping[str, Any]) -> None:
    if cut := {split: count for split in SPLITS if (count := scores.get(f"{split}_cut_texts"))}:
        say(f"\nTexts cut to fit the context: {', '.join(f'{count:,} in {split}' for split, count in cut.items())}.")
    counts = json.loads(scores.get("test_confusion", "{}"))
    if len(counts) > MAX_CLASSES:
        say("\nFor the confusion matrix, use decoylab report.")
    elif counts:
        say("\nTest texts, by their true class (rows) and the class given (columns):")
        say_table(["", *counts], [[f"  {label}", *row] for label, row in counts.items()])


def show_sweep(plan: Plan, records: Mapping[Path, Record]) -> None:
    tables: dict[tuple[str, ...], list[list[object]]] = {}  # by the scores that they show
    for job in plan.jobs:
        for epochs in job.epochs:
            results = [result for path in job.paths if path in records and (result := records[path].result(epochs))]
            if not results:
                continue
            names = tuple(name for name in COMPARED[headline(results[0].scores)] if name in results[0].scores)
            medians = [shown(name, median(r.scores[name] for r in results)).split()[0] for name in names]
            published = _paper_value(job, epochs)
            row = [job.cell.title, f"{job.cell.params:,}", epochs, len(results), *medians]
            tables.setdefault(names, []).append([*row, f"{published[1]:.1%}" if published else ""])
    for names, rows in tables.items():
        say("\nMedians over seeds:")
        paper_title = "paper's test" * any(row[-1] for row in rows)
        say_table(("cell", "parameters", "epochs", "seeds", *map(phrase, names), paper_title), rows)
