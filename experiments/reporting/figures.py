"""The paper's figures, accuracy against n, and learning curves."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from experiments.common import scores
from experiments.common.errors import UserError
from experiments.common.scores import phrase, scale
from experiments.common.terminal import counted
from experiments.reporting import drawing
from experiments.reporting.drawing import GREY, some
from experiments.reporting.labels import labelled
from experiments.reporting.numbers import by_seed
from experiments.reporting.styles import Palette, Style
from experiments.reporting.summary import (
    curve_points,
    figure_title,
    has,
    leading_score,
    published,
    section_title,
    sections,
    tested_at,
)
from experiments.spec.settings import size_name

MARKS = 4  # on a curve
MIN_RECORDED = 3  # epoch counts of one run
LONG = 200  # epochs, from which a curve's axis is logarithmic


def accuracy_figure(results: pd.DataFrame, size: str | int | None = None, task: str | None = None) -> Figure:
    """Test accuracy against n, with a panel for each epoch count. By default, of the first size and task there is."""
    frame = labelled(results)
    return draw_accuracy(_section(frame, size, task), Palette(frame))


def learning_curves(results: pd.DataFrame, size: str | int | None = None, task: str | None = None) -> Figure:
    """Test accuracy, or bits per byte on text, against the epoch, with a panel for each n."""
    frame = labelled(results)
    return draw_curves(_section(frame, size, task), Palette(frame))


def _section(frame: pd.DataFrame, size: str | int | None, task: str | None) -> pd.DataFrame:
    found = list(sections(frame))
    for own_task, own_size, rows in found:
        if task in (None, own_task) and (size is None or str(size_name(size)) == own_size):
            return rows
    there = ", ".join(f"{own_task} at size {own_size}" for own_task, own_size, _ in found)
    raise UserError(f"these results have no runs of that size and task. They have: {there}.")


def length_label(frame: pd.DataFrame) -> str:
    return "Length in training, n" if tested_at(frame) else "Length of a problem, n"


def draw_accuracy(frame: pd.DataFrame, palette: Palette, score: str | None = None) -> Figure:
    score = score or leading_score(frame)
    frame = with_paper(frame) if score == "test_accuracy" else frame
    styles, counts = palette.styles(frame), some(sorted(frame["epochs"].unique()))
    lengths = sorted(frame["n"].unique())
    gap = min(np.diff(lengths), default=1)
    names = [(counted(epochs, "epoch"), [score]) for epochs in counts]
    title = figure_title(section_title(frame), frame)
    figure, panels = drawing.score_panels(title, names, length_label(frame), len(styles))
    keys = drawing.seed_key()
    for epochs, axes in zip(counts, panels, strict=True):
        at_count = frame[frame["epochs"] == epochs]
        for series, rows in at_count.groupby("series", sort=False):
            drawn = drawing.draw_seeds(axes, rows, "n", score, styles[series])
            if len(paper := _paper_points(rows, "n")):
                drawn += axes.plot(paper.index, paper, **_as_paper(styles[series]))
                keys["the paper"] = Line2D([], [], **_as_paper({"color": GREY, "marker": "o", "markersize": 4.4}))
            drawing.nudge(axes, drawn, list(styles).index(series), len(styles))
        drawing.draw_floors(axes, at_count, "n", score, keys)
        margin = max(0.5 * gap, 0.06 * (lengths[-1] - lengths[0]))
        axes.set_xlim(lengths[0] - margin, lengths[-1] + margin)
        if 16 * gap >= lengths[-1] - lengths[0]:
            axes.set_xticks(lengths)
    drawing.add_legend(figure, styles, keys)
    figure.numbers = by_seed(frame, ["series", "epochs", "n"], score)
    return figure


def draw_curves(frame: pd.DataFrame, palette: Palette, title: str | None = None) -> Figure:
    styles, lengths, score = palette.styles(frame), some(sorted(frame["n"].unique())), leading_score(frame)
    title = figure_title(title or section_title(frame), frame)
    others = _recorded_along(frame, score)
    names = [(f"n = {n}", [score, *others]) for n in lengths]
    figure, panels = drawing.score_panels(title, names, "Epoch", len(styles))
    # Where the schedule follows `epochs`, each count is a run of its own, and their curves must not be spliced.
    longest = frame.loc[frame.groupby(["series", "n"], sort=False)["epochs"].idxmax()]
    frame = with_paper(frame)
    points = longest.filter(["series", "n", "cell", "floor", "chance"]).merge(curve_points(frame, score))
    keys = {"one seed": Line2D([], [], linewidth=0.4, color=GREY)}
    recorded, is_long = frame[frame["cell"].isin(longest["cell"])], points["epochs"].max() >= LONG
    if others:
        styles = {series: style | {"linestyle": "-"} for series, style in styles.items()}
        keys |= {phrase(name): drawing.score_key(i) for i, name in enumerate([score, *others])}
    for n, axes in zip(lengths, panels, strict=True):
        for series, rows in points[points["n"] == n].groupby("series", sort=False):
            style = styles[series]
            curves = scale(score) * rows.pivot(index="epochs", columns="seed", values=score)
            axes.plot(curves.index, curves, color=style["color"], linewidth=0.4, alpha=0.25)
            phase = list(styles).index(series) / len(styles)
            marks = _marked(curves.index, phase, is_long)
            axes.plot(curves.index, curves.median(axis=1), linewidth=1.1, markevery=marks, zorder=3, **style)
            own = recorded[recorded["cell"] == rows["cell"].iloc[0]]
            for i, name in enumerate(others, 1):
                medians = scale(score) * own.groupby("epochs")[name].median()
                marks = _marked(medians.index, phase, is_long)
                axes.plot(medians.index, medians, linewidth=1.1, markevery=marks, **style | drawing.score_dashes(i))
            if len(paper := _paper_points(own, "epochs")):
                axes.plot(paper.index, paper, zorder=4, **_as_paper(style, line=""))
                keys["the paper"] = Line2D([], [], **_as_paper({"color": GREY, "marker": "o", "markersize": 4.4}, ""))
        drawing.draw_floors(axes, frame[frame["n"] == n], "n", score, keys)
        if is_long:
            axes.set_xscale("log")
    drawing.add_legend(figure, styles, keys)
    if "_paper" in frame:
        points = points.merge(frame[["cell", "epochs", "_paper"]].astype({"epochs": float}).drop_duplicates(), "left")
    shown = {score: points} | dict.fromkeys(others, recorded.drop(columns="_paper", errors="ignore"))
    figure.numbers = pd.concat(by_seed(rows, ["series", "n", "epochs"], name) for name, rows in shown.items())
    return figure


def _marked(epochs: pd.Index, phase: float, is_logarithmic: bool) -> list[int]:
    """The points of a curve that get a marker: evenly along the axis, and staggered among series by their `phase`."""
    if len(epochs) <= MARKS + 1:
        return list(range(len(epochs)))
    places = np.log(epochs) if is_logarithmic else epochs.to_numpy()
    wanted = places[0] + (places[-1] - places[0]) * (np.arange(1, MARKS + 1) - phase) / MARKS
    return [int(np.abs(places - place).argmin()) for place in wanted]


def curves_caption(frame: pd.DataFrame) -> str:
    score = leading_score(frame)
    others = " and ".join(map(phrase, _recorded_along(frame, score)))
    return f"{scores.title(score)} in training" + (f", with {others} at each recorded count." if others else ".")


def _recorded_along(frame: pd.DataFrame, score: str) -> list[str]:
    """The score's twins on the other splits, if a run has them at enough counts to make a curve."""
    if frame.groupby("cell")["epochs"].nunique().max() < MIN_RECORDED:
        return []
    twins = [score.replace("test_", f"{split}_") for split in ("train", "validation")]
    return [name for name in twins if has(frame, name)]


def with_paper(frame: pd.DataFrame) -> pd.DataFrame:
    """With the paper's test accuracy as `_paper`, if it has any of these cells."""
    found = {key: value[1] for key, rows in frame.groupby(["cell", "epochs"]) if (value := published(rows))}
    keys = zip(frame["cell"], frame["epochs"], strict=True)
    return frame.assign(_paper=[found.get(key, np.nan) for key in keys]) if found else frame


def _paper_points(rows: pd.DataFrame, x: str) -> pd.Series:
    return 100 * rows.groupby(x)["_paper"].first().dropna() if "_paper" in rows else pd.Series()


def _as_paper(style: Style, line: str = ":") -> Style:
    hollow = {"fillstyle": "none", "markersize": 1.3 * style["markersize"], "markeredgewidth": 0.5}
    return style | hollow | {"linestyle": line, "linewidth": 0.7}
