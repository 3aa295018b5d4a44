"""From runs to cells: which rows belong together, and what their seeds add up to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from experiments.common.scores import headline
from experiments.reporting import paper
from experiments.reporting.results_file import CELL, NAMED
from experiments.spec.settings import SIZES, spelt

SOLVED = 0.9
RESAMPLES = 2000
MODEL_ORDER = ("gpt", "rnn", "lstm", "gru", "ffn", "attention_rnn", "mingru")  # any others follow


@dataclass(frozen=True)
class Spread:
    """One score over a cell's seeds. Those that diverged are counted, and have no value."""

    values: np.ndarray
    diverged: int

    @classmethod
    def of(cls, column: pd.Series) -> "Spread":
        return cls(np.sort(column.dropna().to_numpy(float)), int(column.isna().sum()))

    @property
    def seeds(self) -> int:
        return len(self.values) + self.diverged

    @property
    def median(self) -> float:
        return float(np.median(self.values)) if len(self.values) else np.nan

    @property
    def solved(self) -> int:
        return int((self.values >= SOLVED).sum())

    @property
    def interval(self) -> tuple[float, float] | None:
        """The median's 95% percentile bootstrap interval."""
        if len(self.values) < 2 or np.isinf(self.values).any():
            return None
        return _middle_95(self._resampled_medians(0))

    def minus(self, other: "Spread") -> tuple[float, float]:
        """That interval for the difference of two medians. Each side's seeds are resampled on their own."""
        return _middle_95(self._resampled_medians(0) - other._resampled_medians(1))

    def _resampled_medians(self, seed: int) -> np.ndarray:
        return np.median(np.random.default_rng(seed).choice(self.values, (RESAMPLES, len(self.values))), axis=1)


def _middle_95(values: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)


def leading_score(frame: pd.DataFrame) -> str:
    return headline(frame.dropna(axis=1, how="all").columns)


def setting_columns(frame: pd.DataFrame) -> list[str]:
    derived = (*NAMED, "series", "rank", "line", "place", "reason")
    return [name for name in frame if name not in derived and not name.startswith(("train_", "validation_", "test_"))]


def labelled(results: pd.DataFrame, by: Iterable[str] = ()) -> pd.DataFrame:
    """Each seed once, in the paper's order, with a `series` that tells apart all that must not be averaged."""
    frame = results.drop_duplicates(["cell", "seed", "epochs", *by]).reset_index(drop=True)
    frame["size"] = frame["size"].astype(str)
    frame["variant"] = frame["variant"].fillna("")
    settings = [name for name in setting_columns(frame) if name not in by]
    for _, rows in frame.groupby([*CELL, "variant"]):
        if rows.groupby("epochs")["cell"].nunique().max() > 1:  # a default or a plug-in's code changed between them
            differing = [name for name in settings if rows[name].nunique(dropna=False) > 1]
            if rows.groupby(differing or "model", dropna=False)["cell"].nunique().max() > 1:
                differing.append("cell")
            extra = rows[differing].apply(lambda row: " ".join(f"{k}={spelt(v)}" for k, v in row.items()), axis=1)
            frame.loc[rows.index, "variant"] = (rows["variant"] + " " + extra).str.strip()
    protocol = "protocol=" + frame["protocol"] + " " if frame["protocol"].nunique() > 1 else ""
    frame["series"] = (frame["model"].str.upper() + " " + protocol + frame["variant"]).str.strip()
    rank = {model: i for i, model in enumerate(MODEL_ORDER)}
    frame["rank"] = frame["model"].map(rank).fillna(len(rank))
    return frame.sort_values(["rank", "series", "n", "seed", "epochs"])


def published(rows: pd.DataFrame) -> tuple[float, float] | None:
    """The paper's accuracies for the cell and epoch count of these rows."""
    first = rows.iloc[0]
    task, protocol, model, size, n = (first[name] for name in CELL)
    return paper.accuracies(task, protocol, model, size, int(n), int(first["epochs"]), first["variant"])


def section_title(rows: pd.DataFrame) -> str:
    task, size = rows["task"].iloc[0].replace("_", " ").capitalize(), rows["size"].iloc[0]
    if size in SIZES:
        return f"{task}: {size}-size models ({SIZES[size]:,} parameters)"
    return f"{task}: models of {int(size):,} parameters" if size.isdecimal() else f"{task}: models sized by hand"


def ordered_sizes(sizes: Iterable[str]) -> list[str]:
    return sorted(set(sizes), key=lambda size: (size not in SIZES, len(size), size))


def sections(frame: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each task and size has a table and figures of its own."""
    for task, rows in frame.groupby("task"):
        for size in ordered_sizes(rows["size"]):
            yield task, size, rows[rows["size"] == size]
