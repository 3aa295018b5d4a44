"""Figures of the runs on one file: each model's score, confusion matrices, and loss against context."""

import math
import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from experiments.common.scores import is_share, scale
from experiments.reporting import drawing
from experiments.reporting.drawing import GREY, WIDTH, PaperFigure, plain, some
from experiments.reporting.summary import Spread
from experiments.reporting.tables import number

MAX_ROWS = 100
MAX_NUMBERED = 12  # classes whose counts still fit into a matrix's squares
BASELINES = {"chance": ("chance", ":"), "test_majority_accuracy": ("the majority class", "--")}


def draw_scores(frame: pd.DataFrame, score: str, title: str) -> Figure:
    """A row for each series: its seeds, and their median with its interval."""
    groups = list(frame.groupby("series", sort=False))[:MAX_ROWS]
    names = [plain(textwrap.fill(str(series), 48)) for series, _ in groups]
    row_height = 0.1 + 0.13 * max(name.count("\n") + 1 for name in names)
    figure = PaperFigure(figsize=(WIDTH, 1.0 + row_height * max(3, len(groups))), layout="constrained")
    figure.suptitle(plain(title), fontsize=10)
    axes, factor = figure.add_subplot(), scale(score)
    styles, medians = drawing.styles_of(frame["model"].str.upper()), []
    for row, (_, own) in enumerate(groups):
        spread, style = Spread.of(own[score]), styles[own["model"].iloc[0].upper()]
        axes.scatter(factor * spread.values, [row] * len(spread.values), 7, style["color"], alpha=0.45, linewidths=0)
        axes.plot(factor * spread.median, row, markersize=5, **style)
        if interval := spread.interval:
            axes.hlines(row, factor * interval[0], factor * interval[1], style["color"], linewidth=1)
        medians.append(number(score, spread.median) if len(spread.values) else "diverged")
    keys = drawing.seed_key() | {"the median, and its 95% interval": Line2D([], [], marker="o", ms=4, color=GREY)}
    for column, (name, line) in BASELINES.items():
        for value in frame[column].dropna().unique() if column in frame else ():
            keys[name] = axes.axvline(factor * value, color=GREY, linestyle=line, linewidth=0.9)
    drawing.dress(axes)
    axes.locator_params(axis="x", integer=False)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_xlabel(drawing.axis_label(score), fontsize=9)
    if is_share(score):
        axes.set_xlim(-2, 102)
    values = axes.secondary_yaxis("right")
    values.set_ticks(range(len(names)), medians)
    values.tick_params(labelsize=8, length=0)
    values.spines["right"].set_visible(False)
    drawing.add_legend(figure, {}, keys)
    return figure


def draw_confusions(matrices: dict[str, pd.DataFrame], title: str) -> Figure:
    """Shaded by the share of each true class."""
    names = some(list(matrices))
    classes = max(len(matrices[name]) for name in names)
    columns = min(len(names), 1 if classes > MAX_NUMBERED else 2 if classes > 6 or len(names) == 4 else 3)
    rows, side = math.ceil(len(names) / columns), min(WIDTH / columns, 2.5 + 0.25 * classes)
    figure = PaperFigure(figsize=(max(4.5, columns * side), rows * side + 0.5), layout="constrained")
    figure.suptitle(plain(title), fontsize=10)
    for i, name in enumerate(names):
        axes, counts = figure.add_subplot(rows, columns, i + 1), matrices[name].to_numpy()
        shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts if classes <= MAX_NUMBERED else []):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", fontsize=7, color=colour)
        ticks = range(0, len(counts), len(counts) // 50 + 1)
        labels = [plain(label if len(label) <= 16 else f"{label[:15]}…") for label in matrices[name].index[ticks]]
        axes.set_xticks(ticks, labels, rotation=90 if sum(map(len, labels)) > 20 else 0, fontsize=7)
        axes.set_yticks(ticks, labels, fontsize=7)
        axes.set_title(plain(textwrap.fill(name, int(13 * side))), fontsize=8)
        axes.set_xlabel("Class given", fontsize=8)
        axes.set_ylabel("True class", fontsize=8)
    return figure


def draw_contexts(frame: pd.DataFrame, title: str) -> Figure:
    """Of `by_length`'s rows. Counts and networks get a panel each, and so does each tokenizer: a loss is per token."""
    kinds = (frame["params"] > 0).map({False: "Counts", True: "Networks"})
    if "task.tokenizer" in frame and frame["task.tokenizer"].nunique() > 1:
        kinds += ", " + frame["task.tokenizer"]
    panels = dict(list(frame.groupby(kinds)))
    figure, all_axes = drawing.score_panels(title, list(map(str, panels)), "Tokens of context", "test_loss")
    styles = drawing.styles_of(frame["series"])
    for series in frame.loc[frame["params"] == 0, "series"]:
        styles[series]["linestyle"] = "--"
    ticks = sorted(frame["tested_n"].unique())
    for own, axes in zip(panels.values(), all_axes, strict=True):
        for series, rows in own.groupby("series", sort=False):
            drawing.draw_seeds(axes, rows["tested_n"], rows["test_loss"], styles[str(series)])
        axes.set_xscale("log")
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(NullLocator())
    drawing.add_legend(figure, styles, drawing.seed_key())
    return figure
