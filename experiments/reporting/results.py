"""Results as a DataFrame: one row for each run and recorded epoch count, however many copies of it there are."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from experiments.common import scores
from experiments.common.errors import UserError
from experiments.common.terminal import counted
from experiments.reporting.results_file import CELL, complete, read_results
from experiments.reporting.rows import read_runs
from experiments.runs.folder import Run, find_runs

FILE_NAME = "results.csv"
MAX_NAMED = 5  # runs whose copies disagree


def load_results(*paths: str | os.PathLike[str]) -> pd.DataFrame:
    """From folders of runs, or results.csv files. `attrs["warnings"]` names what could not be read or is in doubt."""
    frames, runs = [], []
    passed_over: list[tuple[Path, pd.DataFrame]] = []
    warnings: list[str] = []
    named = sorted({Path(each).expanduser().resolve() for each in paths})
    for path in named:
        if not path.exists():
            raise UserError(f"{path} does not exist. Name a folder of runs, or a results.csv.")
        if path.is_file():
            frames.append(read_results(path))
        elif found := find_runs(path):
            runs += found
            passed_over += _tables_under(path, [])  # most are earlier reports, with runs since redone or deleted
        else:
            frames += [table for _, table in _tables_under(path, warnings)]
    frames.append(read_runs(dict.fromkeys(runs), warnings))
    if all(frame.empty for frame in frames):
        why = " ".join(warnings[:3]) or "Name the folder that training wrote to."
        raise UserError(f"{', '.join(map(str, paths))} holds no results. {why}")
    results = merged([frame for frame in frames if not frame.empty], warnings)
    for path, table in passed_over:
        if others := len(_runs(table) - _runs(results)):
            warnings.append(f"{path} is left out, with {counted(others, 'other run')}. Name it to include it.")
    results.attrs["warnings"] = warnings
    return results


def results_of(runs: Iterable[Run]) -> pd.DataFrame:
    warnings: list[str] = []
    return merged([read_runs(runs, warnings)], warnings)


def _runs(frame: pd.DataFrame) -> set[tuple[str, int]]:
    return set(zip(frame["cell"], frame["seed"], strict=True))


def _tables_under(root: Path, warnings: list[str]) -> Iterator[tuple[Path, pd.DataFrame]]:
    seen = set()
    for folder, children, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        children[:] = [] if real in seen else sorted(name for name in children if not name.startswith("."))
        if FILE_NAME in names and real not in seen:
            try:
                yield real / FILE_NAME, read_results(real / FILE_NAME)
            except UserError as error:
                warnings.append(str(error))
        seen.add(real)


def asked_epochs(results: pd.DataFrame) -> pd.Series:
    """The count that each row stands for, though its run may have stopped earlier."""
    return results["max_epochs"].fillna(results["epochs"]).astype(int)


def merged(frames: list[pd.DataFrame], warnings: list[str]) -> pd.DataFrame:
    """Each row once, in an order that does not depend on that of `frames`."""
    frame = complete(pd.concat(frames, keys=range(len(frames))))
    frame = frame.assign(_asked=asked_epochs(frame), _source=frame.index.get_level_values(0)).reset_index(drop=True)
    key = ["cell", "seed", "_asked"]
    if frame.duplicated(key).any():
        frame = _best_copy_first(frame)
        warnings += _disagreements(frame, key)
        frame = frame.drop_duplicates(key)
    frame["variant"] = frame.groupby("cell")["variant"].transform("max")  # another release may have other defaults
    frame = frame.sort_values([*CELL, "variant", *key], ignore_index=True).drop(columns=["_asked", "_source"])
    for (model, task), rows in frame[frame["source"] != ""].groupby(["model", "task"]):
        doubt = f"the runs of {model} on {task} come from different versions of their code."
        if rows["source"].nunique() > 1 and doubt not in warnings:
            warnings.append(doubt)
    frame.attrs["warnings"] = warnings
    return frame


def _best_copy_first(frame: pd.DataFrame) -> pd.DataFrame:
    """The copy of a run that went furthest, and then by its weights' hash: never by a score. Its rows stay together."""
    run = frame[["_source", "cell", "seed"]]
    copy = ((run != run.shift()).any(axis=1) | (frame["_asked"].diff() <= 0)).cumsum()
    order = pd.DataFrame(
        {
            "furthest": frame["_asked"].where(frame["status"] != "diverged", 0).groupby(copy).transform("max"),
            "hash": frame["weights_sha256"].groupby(copy).transform("last"),
            "filled": (frame.notna() & (frame != "")).sum(axis=1).groupby(copy).transform("sum"),
            "rest": frame.drop(columns="_source").to_numpy().tolist(),
        }
    )
    order["rest"] = order["rest"].map(str)
    return frame.loc[order.sort_values(list(order), ascending=False).index]


def _disagreements(frame: pd.DataFrame, key: list[str]) -> list[str]:
    copies = frame.groupby(key)
    differs = frame["weights_sha256"] != copies["weights_sha256"].transform("first")
    for name in frame.columns.intersection(scores.HEADLINES):
        differs |= (frame[name] - copies[name].transform("first")).abs() > 1e-3  # more than a spreadsheet rounds off
    others = frame[differs].sort_values([*CELL, *key], kind="stable").drop_duplicates(["cell", "seed"], keep="last")
    kept = frame.drop_duplicates(key).set_index(key)
    lines = [
        f"copies of one run disagree: {row['task']} {row['model']} {row['size']} n={row['n']} "
        f"{row['variant'] + ' ' if row['variant'] else ''}seed {row['seed']}, at {counted(row['_asked'], 'epoch')}. "
        f"Kept {_outcome(kept.loc[tuple(row[key])])}, and left out {_outcome(row)}."
        for _, row in others.head(MAX_NAMED).iterrows()
    ]
    if len(others) > MAX_NAMED:
        lines.append(f"the copies of {counted(len(others) - MAX_NAMED, 'more run')} disagree. Each run counts once.")
    return lines


def _outcome(row: pd.Series) -> str:
    if row["status"] == "diverged":
        return "one that diverged"
    score = scores.headline(row.dropna().index)
    return f"{scores.shown(score, row[score])} from {row['device']} (weights {row['weights_sha256'][:8]})"
