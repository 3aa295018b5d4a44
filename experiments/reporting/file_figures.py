"""Figures of runs on one problem or file: each model's score, confusion matrices, and loss against context."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from experiments.common.scores import is_share, scale
from experiments.reporting import drawing
from experiments.reporting.drawing import COLUMN, FLOOR, GREY, LARGE, SMALL, WIDTH, plain, some
from experiments.reporting.floors import floor_name, floor_of
from experiments.reporting.labels import is_count_model
from experiments.reporting.numbers import by_seed
from experiments.reporting.styles import Palette
from experiments.reporting.summary import Spread
from experiments.reporting.tables import no_value, number

MAX_ROWS = 100
MAX_NUMBERED = 12  # classes whose counts still fit into a matrix's squares
MAX_LABEL = 16  # characters of a class's name


def draw_scores(frame: pd.DataFrame, score: str, title: str, palette: Palette | None = None) -> Figure:
    """A row for each series: its seeds, and their median with its interval."""
    groups = list(frame.groupby("series", sort=False))[:MAX_ROWS]
    is_narrow = max(len(str(series)) for series, _ in groups) <= 44
    names = [plain(str(series), 22 if is_narrow else 48) for series, _ in groups]
    row_height = 0.05 + 0.12 * max(name.count("\n") + 1 for name in names)
    figure = drawing.titled(title, COLUMN if is_narrow else WIDTH, 0.5 + row_height * max(3, len(groups)))
    axes, factor = figure.add_subplot(), scale(score)
    styles, medians, bounds = (palette or Palette(frame)).styles(frame), [], []
    for row, (series, own) in enumerate(groups):
        spread, style = Spread.of(own[score]), styles[series]
        axes.scatter(factor * spread.values, [row] * len(spread.values), 5, style["color"], alpha=0.4, linewidths=0)
        axes.plot(factor * spread.median, row, **style)
        if interval := spread.interval:
            axes.hlines(row, factor * interval[0], factor * interval[1], style["color"], linewidth=0.8, zorder=1.5)
        medians.append(number(score, spread.median) if len(spread.values) else no_value(own))
        bounds.append(interval or (np.nan, np.nan))
    keys = drawing.seed_key() | {"median, 95% interval": Line2D([], [], marker="o", ms=4, lw=0.8, color=GREY)}
    floor = floor_of(frame, score).groupby(frame["series"], sort=False).max()[: len(groups)]
    if floor.notna().any():  # beside each row, since their tasks' settings may differ
        edges = np.repeat(np.arange(len(groups) + 1) - 0.5, 2)[1:-1]
        (keys[floor_name(frame, score)],) = axes.plot(factor * floor.to_numpy().repeat(2), edges, **FLOOR)
    drawing.dress(axes)
    axes.locator_params(axis="x", integer=False, nbins=5)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_xlabel(drawing.axis_label(score), fontsize=LARGE)
    if is_share(score):
        axes.set_xlim(-4, 104)
    values = axes.secondary_yaxis("right")
    values.set_ticks(range(len(names)), medians)
    values.tick_params(labelsize=SMALL, length=0)
    values.spines["right"].set_visible(False)
    drawing.add_legend(figure, {}, keys)
    figure.numbers = by_seed(frame, ["series"], score).join(pd.DataFrame(bounds, columns=["low", "high"]).round(6))
    return figure


def draw_confusions(matrices: dict[str, pd.DataFrame], title: str) -> Figure:
    """Shaded by the share of each true class."""
    names = some(list(matrices))
    classes = max(len(matrices[name]) for name in names)
    columns = min(len(names), 1 if classes > MAX_NUMBERED else 2 if classes > 6 or len(names) == 4 else 3)
    rows, width = math.ceil(len(names) / columns), COLUMN if columns == 1 and classes <= 8 else WIDTH
    figure = drawing.titled(title, width, rows * width / columns)
    for i, name in enumerate(names):
        axes, counts = figure.add_subplot(rows, columns, i + 1), matrices[name].to_numpy()
        shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")  # squares would push long labels off
        for (row, column), count in np.ndenumerate(counts if classes <= MAX_NUMBERED else []):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", fontsize=SMALL, color=colour)
        ticks = range(0, len(counts), len(counts) // 50 + 1)
        labels = _short(matrices[name].index[ticks])
        axes.set_xticks(ticks, labels, rotation=90 if sum(map(len, labels)) > 20 else 0, fontsize=SMALL)
        axes.set_yticks(ticks, labels, fontsize=SMALL)
        axes.set_title(plain(name, drawing.letters(width / columns - 1)), fontsize=LARGE)
        axes.set_xlabel("Class given", fontsize=LARGE)
        axes.set_ylabel("True class", fontsize=LARGE)
    figure.numbers = confusion_counts(matrices)
    return figure


def _short(classes: pd.Index) -> list[str]:
    """Cut to fit, and numbered if that leaves two alike."""
    labels = [text if len(text) <= MAX_LABEL else f"{text[: MAX_LABEL - 1]}…" for text in map(plain, classes)]
    return labels if len(set(labels)) == len(labels) else [f"{i}: {text}" for i, text in enumerate(labels, 1)]


def confusion_counts(matrices: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each count that is not 0."""
    rows = [
        (series, matrix.index[i], matrix.columns[j], matrix.iat[i, j])
        for series, matrix in matrices.items()
        for i, j in np.argwhere(matrix.to_numpy())
    ]
    return pd.DataFrame(rows, columns=["series", "true", "given", "count"])


def draw_contexts(frame: pd.DataFrame, title: str, palette: Palette) -> Figure:
    """Of `by_length`'s rows. Counts and networks get a panel each, and so does each tokenizer: a loss is per token."""
    kinds = is_count_model(frame).map({True: "Counts", False: "Networks"})
    if "task.tokenizer" in frame and frame["task.tokenizer"].nunique() > 1:
        kinds += ", " + frame["task.tokenizer"]
    panels, styles = dict(list(frame.groupby(kinds))), palette.styles(frame)
    figure, all_axes = drawing.score_panels(title, [(str(name), ["test_loss"]) for name in panels], "Tokens of context")
    ticks = sorted(frame["tested_n"].unique())
    for own, axes in zip(panels.values(), all_axes, strict=True):
        for series, rows in own.groupby("series", sort=False):
            drawing.draw_seeds(axes, rows, "tested_n", "test_loss", styles[str(series)])
        axes.set_xscale("log")
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(NullLocator())
    drawing.add_legend(figure, styles, drawing.seed_key())
    figure.numbers = by_seed(frame.rename(columns={"tested_n": "context"}), ["series", "context"], "test_loss")
    return figure
