"""From runs to cells: which rows belong together, and what their seeds add up to."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from experiments.common.scores import HEADLINES, SOLVED, headline
from experiments.common.terminal import spans
from experiments.reporting import paper
from experiments.reporting.labels import spelt_out
from experiments.reporting.results_file import CELL, variant_words
from experiments.spec.settings import SIZES

RESAMPLES = 2000
PAPER_TABLES = {("addition", "full"): "1", ("addition", "half"): "2"}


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


def has(frame: pd.DataFrame, name: str) -> bool:
    return name in frame and bool(frame[name].notna().any())


def leading_score(frame: pd.DataFrame) -> str:
    return headline([name for name in HEADLINES if has(frame, name)])


def curve_points(frame: pd.DataFrame, score: str) -> pd.DataFrame:
    """A row for each point of each run's curve. One that stopped early keeps its last score while the others go on."""
    values = frame["test_curve"].str.split()
    epochs = [
        given.split() if given and own else range(last - len(own) + 1, last + 1)
        for given, own, last in zip(frame["curve_epochs"], values, frame["_reached"], strict=True)
    ]
    points = frame[["cell", "seed"]].assign(epochs=epochs, **{score: values}).explode(["epochs", score]).dropna()
    points = points.astype({"epochs": float, score: float}).drop_duplicates(["cell", "seed", "epochs"])
    stopped = frame.loc[frame["max_epochs"].notna(), ["cell", "seed"]].drop_duplicates()
    ends = points.sort_values("epochs").drop_duplicates(["cell", "seed"], keep="last").merge(stopped)
    later = ends.merge(points[["cell", "epochs"]].drop_duplicates(), on="cell", suffixes=("_last", ""))
    later = later.loc[later["epochs"] > later["epochs_last"], points.columns]
    return pd.concat([points, later]).sort_values("epochs", kind="stable", ignore_index=True)


def published(rows: pd.DataFrame) -> tuple[float, float] | None:
    """The paper's accuracies for the cell and epoch count of these rows."""
    first = rows.iloc[0]
    if first["tuned"] or first["_words"].keys() - {"protocol", *variant_words(first["variant"])}:
        return None  # or a default has changed, and either cell may be the paper's
    task, protocol, model, size, n = (first[name] for name in CELL)
    return paper.accuracies(task, protocol, model, size, int(n), int(first["epochs"]), first["variant"])


def section_title(rows: pd.DataFrame) -> str:
    task, size = rows["task"].iloc[0].replace("_", " ").capitalize().replace("Mqar", "MQAR"), rows["size"].iloc[0]
    if size in SIZES:
        models = f"{size}-size models ({SIZES[size]:,} parameters)"
    else:
        models = f"models of {int(size):,} parameters" if size.isdecimal() else "models sized by hand"
    return f"{task}: {models}{tested_at(rows)}"


def tested_at(rows: pd.DataFrame) -> str:
    """The end of a title, where tests are at another length than training."""
    if not has(rows, "task.test_n"):
        return ""
    lengths = spans(set(rows["task.test_n"].dropna().astype(int)))
    return f", {'some ' if rows['task.test_n'].isna().any() else ''}tested at n = {lengths}"


def figure_title(title: str, rows: pd.DataFrame) -> str:
    """With the task's settings that no label gives, since a figure travels without its caption."""
    words = {k: v for k, v in shared_words(rows).items() if k.startswith("task.") and k != "task.test_n"}
    return f"{title}\n{spelt_out(words)}".strip()


def shared_words(rows: pd.DataFrame) -> dict[str, str]:
    first = rows["_shared"].iloc[0]
    return {name: value for name, value in first.items() if all(own.get(name) == value for own in rows["_shared"])}


def sections(frame: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each task and size has a table and figures of its own."""
    for task, rows in frame.groupby("task"):
        for size in sorted(set(rows["size"]), key=lambda size: (size not in SIZES, len(size), size)):
            yield task, size, rows[rows["size"] == size]
