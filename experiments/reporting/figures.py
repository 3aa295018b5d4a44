"""Accuracy against n, and learning curves. No pyplot, so nothing global changes."""

import io
import itertools
import math
import textwrap
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from experiments.errors import UserError
from experiments.reporting.summary import MODEL_ORDER, labelled, published, sections, size_title
from experiments.settings import size_name
from experiments.terminal import harmless

# Okabe and Ito's colours for colour-blind readers. Each series has a marker of its own as well.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
MAX_PANELS = 12
WIDTH = 7.0  # inches: two columns of a journal's page
GREY = "#555555"


class PaperFigure(Figure):
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):  # journals refuse Type 3 fonts
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=120)
        return buffer.getvalue()


def accuracy_figure(results: pd.DataFrame, size: str | int | None = None, task: str | None = None) -> Figure:
    """Test accuracy against n, with a panel for each epoch count. By default, of the first size and task there is."""
    return draw_accuracy(_section(results, size, task))


def learning_curves(results: pd.DataFrame, size: str | int | None = None, task: str | None = None) -> Figure:
    """Test accuracy against the epoch, with a panel for each n."""
    return draw_curves(_section(results, size, task))


def _section(results: pd.DataFrame, size: str | int | None, task: str | None) -> pd.DataFrame:
    found = list(sections(labelled(results)))
    for own_task, own_size, rows in found:
        if task in (None, own_task) and (size is None or str(size_name(size)) == own_size):
            return rows
    there = ", ".join(f"{own_task} at size {own_size}" for own_task, own_size, _ in found)
    raise UserError(f"these results have no runs of that size and task. They have: {there}.")


def draw_accuracy(frame: pd.DataFrame) -> Figure:
    styles = _styles(frame)
    lengths = sorted(frame["n"].unique())
    gap = min(np.diff(lengths), default=1)
    figure, panels = _panels(frame, "epochs", 2, 2.7, "Numbers in a problem, n")
    has_paper = False
    for epochs, axes in panels.items():
        axes.set_title(f"{epochs} epochs", fontsize=9)
        for series, rows in frame[frame["epochs"] == epochs].groupby("series", sort=False):
            style = styles[series]
            # Side by side, or series with equal scores would hide each other.
            shift = gap * min(0.07, 0.4 / len(styles)) * (list(styles).index(series) - (len(styles) - 1) / 2)
            medians = 100 * rows.groupby("n")["test_accuracy"].median()
            axes.plot(medians.index + shift, medians, linewidth=1.4, markersize=4, zorder=3, **style)
            axes.scatter(rows["n"] + shift, 100 * rows["test_accuracy"], 7, style["color"], alpha=0.45, linewidths=0)
            if paper := {n + shift: 100 * value[1] for n, own in rows.groupby("n") if (value := published(own))}:
                has_paper = True
                axes.plot(list(paper), list(paper.values()), **_as_paper(style))
        axes.set_xlim(lengths[0] - 0.5 * gap, lengths[-1] + 0.5 * gap)
        if len(lengths) <= 12:
            axes.set_xticks(lengths)
    keys = {"one seed": Line2D([], [], linestyle="", marker="o", markersize=2.5, color=GREY, alpha=0.6)}
    if has_paper:
        keys["the paper"] = Line2D([], [], **_as_paper({"color": GREY, "marker": "o"}))
    _legend(figure, styles, keys)
    return figure


def draw_curves(frame: pd.DataFrame) -> Figure:
    styles = _styles(frame)
    figure, panels = _panels(frame, "n", 2 if frame["n"].nunique() == 4 else 3, 1.9, "Epoch")
    has_paper = False
    for n, axes in panels.items():
        axes.set_title(f"n = {n}", fontsize=9)
        for series, rows in frame[frame["n"] == n].groupby("series", sort=False):
            style = styles[series]
            curves = pd.DataFrame({seed: _curve(own) for seed, own in rows.groupby("seed")}).sort_index()
            if curves.empty:
                continue
            axes.plot(curves.index, curves, color=style["color"], linewidth=0.5, alpha=0.3)
            every = max(1, len(curves) // 5)
            marks = (list(styles).index(series) * every // len(styles) % len(curves), every)
            axes.plot(curves.index, curves.median(axis=1), linewidth=1.3, markersize=3.5, markevery=marks, **style)
            if paper := {e: 100 * value[1] for e, own in rows.groupby("epochs") if (value := published(own))}:
                has_paper = True
                axes.plot(list(paper), list(paper.values()), zorder=4, **_as_paper(style, line=""))
    keys = {"one seed": Line2D([], [], linewidth=0.5, color=GREY)}
    if has_paper:
        keys["the paper"] = Line2D([], [], **_as_paper({"color": GREY, "marker": "o"}, line=""))
    _legend(figure, styles, keys)
    return figure


def _curve(rows: pd.DataFrame) -> pd.Series:
    """One run's accuracy by epoch. Each of its rows holds the stretch that ends at that row's count."""
    points: dict[int, float] = {}
    for epochs, text in zip(rows["epochs"], rows["test_curve"].fillna(""), strict=True):
        points |= {epochs - back: 100 * float(value) for back, value in enumerate(reversed(text.split()))}
    return pd.Series(points, dtype=float)


def _styles(frame: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """The paper's models keep their colours from figure to figure."""
    series = list(frame["series"].unique())
    usual = {model.upper(): i for i, model in enumerate(MODEL_ORDER) if model.upper() in series}
    spare = (i for i in itertools.count() if i not in usual.values())
    slots = {name: usual[name] if name in usual else next(spare) for name in series}
    return {
        name: {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)]} for name, i in slots.items()
    }


def _as_paper(style: dict[str, Any], line: str = ":") -> dict[str, Any]:
    return style | {"linestyle": line, "linewidth": 0.9, "markersize": 5.5, "markerfacecolor": "none", "mew": 0.8}


def _panels(frame: pd.DataFrame, by: str, columns: int, height: float, x_label: str) -> tuple[Figure, dict[int, Axes]]:
    """A panel for each value of `by`, or for an even selection of too many."""
    values = sorted(frame[by].unique())
    values = [values[round(i)] for i in np.linspace(0, len(values) - 1, min(len(values), MAX_PANELS))]
    columns = min(columns, len(values))
    rows = math.ceil(len(values) / columns)
    figure = PaperFigure(figsize=(WIDTH if columns > 1 else 5.2, height * rows + 0.7), layout="constrained")
    figure.suptitle(_plain(f"{frame['task'].iloc[0].capitalize()}: {size_title(frame['size'].iloc[0])}"), fontsize=10)
    panels = {value: figure.add_subplot(rows, columns, i + 1) for i, value in enumerate(values)}
    for i, axes in enumerate(panels.values()):
        axes.set_ylim(-4, 104)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        axes.tick_params(labelsize=8, labelleft=i % columns == 0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#E5E5E5", linewidth=0.6)
        axes.set_axisbelow(True)
        if i % columns == 0:
            axes.set_ylabel("Test accuracy (%)", fontsize=9)
        if i + columns >= len(values):
            axes.set_xlabel(x_label, fontsize=9)
    return figure, panels


def _legend(figure: Figure, styles: dict[str, dict[str, Any]], keys: dict[str, Line2D]) -> None:
    entries = {textwrap.fill(name, 70): Line2D([], [], markersize=4, **style) for name, style in styles.items()} | keys
    width, height = figure.get_size_inches()
    longest = max(len(line) for name in entries for line in name.splitlines())
    columns = max(1, min(len(entries), int(width / (0.4 + 0.065 * longest))))
    figure.set_size_inches(width, height + 0.18 * math.ceil(sum(name.count("\n") + 1 for name in entries) / columns))
    labels = list(map(_plain, entries))
    figure.legend(entries.values(), labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8)


def _plain(text: str) -> str:
    return harmless(text).replace("$", r"\$")  # or Matplotlib reads it as mathematics
