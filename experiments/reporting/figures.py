"""The paper's figures, accuracy against n, and learning curves."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from experiments.common.errors import UserError
from experiments.common.scores import scale
from experiments.reporting.drawing import (
    GREY,
    Style,
    add_legend,
    draw_seeds,
    score_panels,
    seed_key,
    some,
    styles_of,
)
from experiments.reporting.summary import labelled, leading_score, published, section_title, sections
from experiments.spec.settings import size_name

N_LABEL = "Length of a problem, n"


def accuracy_figure(results: pd.DataFrame, size: str | int | None = None, task: str | None = None) -> Figure:
    """Test accuracy against n, with a panel for each epoch count. By default, of the first size and task there is."""
    return draw_accuracy(_section(results, size, task))


def learning_curves(results: pd.DataFrame, size: str | int | None = None, task: str | None = None) -> Figure:
    """Test accuracy, or bits per byte on text, against the epoch, with a panel for each n."""
    return draw_curves(_section(results, size, task))


def _section(results: pd.DataFrame, size: str | int | None, task: str | None) -> pd.DataFrame:
    found = list(sections(labelled(results)))
    for own_task, own_size, rows in found:
        if task in (None, own_task) and (size is None or str(size_name(size)) == own_size):
            return rows
    there = ", ".join(f"{own_task} at size {own_size}" for own_task, own_size, _ in found)
    raise UserError(f"these results have no runs of that size and task. They have: {there}.")


def draw_accuracy(frame: pd.DataFrame) -> Figure:
    styles, counts = styles_of(frame["series"]), some(sorted(frame["epochs"].unique()))
    lengths = sorted(frame["n"].unique())
    gap, score = min(np.diff(lengths), default=1), leading_score(frame)
    figure, panels = score_panels(section_title(frame), [f"{epochs} epochs" for epochs in counts], N_LABEL, score)
    keys = seed_key()
    for epochs, axes in zip(counts, panels, strict=True):
        for series, rows in frame[frame["epochs"] == epochs].groupby("series", sort=False):
            # Side by side, or series with equal scores would hide each other.
            shift = gap * min(0.07, 0.4 / len(styles)) * (list(styles).index(series) - (len(styles) - 1) / 2)
            draw_seeds(axes, rows["n"] + shift, rows[score], styles[series])
            if paper := {n + shift: 100 * value[1] for n, own in rows.groupby("n") if (value := published(own))}:
                axes.plot(list(paper), list(paper.values()), **_as_paper(styles[series]))
                keys["the paper"] = Line2D([], [], **_as_paper({"color": GREY, "marker": "o"}))
        axes.set_xlim(lengths[0] - 0.5 * gap, lengths[-1] + 0.5 * gap)
        if len(lengths) <= 12:
            axes.set_xticks(lengths)
    add_legend(figure, styles, keys)
    return figure


def draw_curves(frame: pd.DataFrame, title: str | None = None) -> Figure:
    styles, lengths = styles_of(frame["series"]), some(sorted(frame["n"].unique()))
    score = leading_score(frame)
    figure, panels = score_panels(title or section_title(frame), [f"n = {n}" for n in lengths], "Epoch", score)
    keys = {"one seed": Line2D([], [], linewidth=0.5, color=GREY)}
    for n, axes in zip(lengths, panels, strict=True):
        for series, rows in frame[frame["n"] == n].groupby("series", sort=False):
            style = styles[series]
            curves = pd.DataFrame({seed: _curve(own) for seed, own in _longest(rows).groupby("seed")}).sort_index()
            curves *= scale(score)
            if curves.empty:
                continue
            axes.plot(curves.index, curves, color=style["color"], linewidth=0.5, alpha=0.3)
            every = max(1, len(curves) // 5)
            marks = (list(styles).index(series) * every // len(styles) % len(curves), every)
            axes.plot(curves.index, curves.median(axis=1), linewidth=1.3, markersize=3.5, markevery=marks, **style)
            if paper := {e: 100 * value[1] for e, own in rows.groupby("epochs") if (value := published(own))}:
                axes.plot(list(paper), list(paper.values()), zorder=4, **_as_paper(style, line=""))
                keys["the paper"] = Line2D([], [], **_as_paper({"color": GREY, "marker": "o"}, line=""))
    add_legend(figure, styles, keys)
    return figure


def _longest(rows: pd.DataFrame) -> pd.DataFrame:
    """Where the schedule follows `epochs`, each count is a run of its own, and their curves must not be spliced."""
    return rows[rows["cell"] == rows.loc[rows["epochs"].idxmax(), "cell"]]


def _curve(rows: pd.DataFrame) -> pd.Series:
    """One run's score by epoch. Each of its rows holds the stretch that ends at that row's count."""
    points: dict[int, float] = {}
    for epochs, text in zip(rows["epochs"], rows["test_curve"].fillna(""), strict=True):
        points |= {epochs - back: float(value) for back, value in enumerate(reversed(text.split()))}
    return pd.Series(points, dtype=float)


def _as_paper(style: Style, line: str = ":") -> Style:
    return style | {"linestyle": line, "linewidth": 0.9, "markersize": 5.5, "markerfacecolor": "none", "mew": 0.8}
