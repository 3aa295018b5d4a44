"""Any scores against any setting, with any other in the legend."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator

from experiments.common import scores
from experiments.common.errors import UserError, nearest
from experiments.reporting import drawing
from experiments.reporting.arranging import COSTS, MEASURES, arranged, is_number
from experiments.reporting.drawing import plain
from experiments.reporting.figures import length_label
from experiments.reporting.labels import labelled, natural, setting_columns, spellings, spelt_out
from experiments.reporting.numbers import by_seed
from experiments.reporting.results_file import CELL
from experiments.reporting.styles import Palette, ramp
from experiments.reporting.summary import curve_points, figure_title, has, leading_score, tested_at
from experiments.reporting.tables import Table, score_lines

Scores = str | Sequence[str] | None
ALIASES = {"compute": "train_flops", "precision": "precision_setting"}
LABELS = {
    "epochs": "Epochs",
    "lr": "Learning rate",
    "params": "Parameters",
    "state_size": "State size (numbers carried)",
    "task.test_n": "Length in testing, n",
    "tested_n": "Length in testing, n",
    "train_flops": "Training compute (FLOPs)",
}


def setting_figure(results: pd.DataFrame, x: str, legend: str = "model", score: Scores = None) -> Figure:
    """`x` is a column of the results, or `compute`. What else differs gets lines or panels: only seeds are averaged.

    `score` is one name or several: by default the test accuracy, or bits per byte on text.
    """
    frame = labelled(results, by=["tested_n"] if "tested_n" in results else [])
    return draw_setting(frame, Palette(frame), x, legend, score)


def draw_setting(frame: pd.DataFrame, palette: Palette, x: str, legend: str = "model", score: Scores = None) -> Figure:
    x, legend = _column(frame, x), _column(frame, legend)
    frame, names = scored(frame, x, score)
    frame = arranged(frame, x, legend)
    styles = palette.styles(frame, "_line") if legend == "model" else ramp(sorted(set(frame["_line"]), key=natural))
    units: dict[str, list[str]] = {}
    for name in names:
        units.setdefault(scores.unit(name), []).append(name)
    titles = sorted(set(frame["_panel"]), key=natural)
    panels = drawing.some([(title, alike) for title in titles for alike in units.values()])
    x_label = length_label(frame) if x == "n" else LABELS.get(x, x)
    figure, all_axes = drawing.score_panels(_title(frame, x, legend), panels, x_label, len(styles))
    points = {name: _curves(frame, name) if x == "epochs" else frame for name in names}
    keys: drawing.Keys = {}
    for (title, alike), axes in zip(panels, all_axes, strict=True):
        is_wide = _set_axis(axes, pd.concat(points.values()), x)
        for i, name in enumerate(reversed(alike)):
            dashes = drawing.score_dashes(i) if len(alike) > 1 else {}
            if dashes:
                keys[scores.phrase(name)] = drawing.score_key(i)
            for line, rows in points[name][points[name]["_panel"] == title].groupby("_line", sort=False):
                drawn = drawing.draw_seeds(axes, rows, "_place", name, styles[line] | dashes)
                if not (is_wide or x in (*COSTS, *MEASURES, "model")):
                    drawing.nudge(axes, drawn, list(styles).index(line), len(styles))
        for name in alike:
            drawing.draw_floors(axes, frame[frame["_panel"] == title], "_place", name, keys)
    if len(names) > len(units):
        styles = {line: style | {"linestyle": ""} for line, style in styles.items()}
    drawing.add_legend(figure, styles, keys | drawing.seed_key())
    figure.numbers = pd.concat(_numbers(rows, x, name) for name, rows in points.items())
    return figure


def setting_table(frame: pd.DataFrame, x: str, legend: str = "model", score: Scores = None) -> Table:
    """A row for each point of that figure."""
    x, legend = _column(frame, x), _column(frame, legend)
    frame, names = scored(frame, x, score)
    frame = arranged(frame, x, legend)
    has_panels = frame["_panel"].nunique() > 1
    rows: list[list[Sequence[str]]] = []
    for panel in sorted(set(frame["_panel"]), key=natural):
        for line, own in frame[frame["_panel"] == panel].groupby("_line", sort=False):
            for (place, _), seeds in own.groupby(["_place", "cell"]):
                at = f"{place:,.6g}" if x in COSTS else spellings(seeds, x).iloc[0]
                facts = [*([panel] if has_panels else []), str(line), at, str(len(seeds))]
                rows.append([*([fact] for fact in facts), *(score_lines(seeds, name) for name in names)])
    header = [*(["Panel"] if has_panels else []), "Series", LABELS.get(x, x), "Seeds"]
    return Table([*header, *map(drawing.axis_label, names)], rows, max(1, len(rows)))


def scored(frame: pd.DataFrame, x: str, score: Scores) -> tuple[pd.DataFrame, list[str]]:
    """The rows that a figure can show, and the names of its scores."""
    if x == "task.test_n":
        frame = frame.assign(**{x: frame[x].fillna(frame["n"])})
    frame = frame.dropna(subset=ALIASES.get(x, x))
    names = score_names(frame, score) or [leading_score(frame)]
    is_scored = frame[names].notna().any(axis=1).groupby(frame["task"]).transform("any")
    return frame[is_scored] if is_scored.any() else frame, names  # without the tasks that are scored otherwise


def score_names(frame: pd.DataFrame, score: Scores) -> list[str]:
    """The columns of the scores that were asked for."""
    known = [name for name in frame if is_number(frame[name]) and has(frame, name)]
    asked = re.findall(r"[^\s,]+", score) if isinstance(score, str) else list(score or ())
    all_diverged, columns = (frame["status"] == "diverged").all(), []
    for name in asked:
        if not (column := scores.column(name, frame.columns if all_diverged else known)):
            if scores.column(name, frame.columns[frame.isna().all()]):
                raise UserError(f"none of these runs has a value for {name}. Choose another score.")
            offered = [name for name in known if re.match("(train|validation|test)_|solved_step", name)]
            offered += ["target_accuracy"] if "test_digit_accuracy" in known else []
            raise UserError(f"{name} is not a score of these runs. {nearest(name, offered)}")
        columns.append(column)
    return list(dict.fromkeys(columns))


def by_length(frame: pd.DataFrame, score: str = "accuracy") -> pd.DataFrame:
    """For runs that were tested at several lengths: a row for each, with its `tested_n` and its own test score."""
    lengths = [int(match[1]) for name in frame if (match := re.fullmatch(rf"test_n(\d+)_{score}", name))]
    parts = [
        frame.assign(tested_n=n, chance=np.nan, floor=np.nan)  # the run's are the mix's
        .assign(**{f"test_{score}": frame[f"test_n{n}_{score}"]})
        .dropna(subset=f"test_{score}")
        for n in sorted(lengths)
    ]
    return pd.concat(parts, ignore_index=True).sort_values("_rank", kind="stable") if parts else frame.iloc[:0]


def _column(frame: pd.DataFrame, name: str) -> str:
    known = [*CELL, *COSTS, *MEASURES, "epochs", *setting_columns(frame)]
    column = ALIASES.get(name, name)
    if column not in known:
        raise UserError(f"{name} is not a setting of these runs. {nearest(name, [*known, 'compute'])}")
    if not has(frame, column):
        raise UserError(f"none of these runs has a value for {name}. Choose another setting.")
    return column


def _title(frame: pd.DataFrame, x: str, legend: str) -> str:
    alike = [name for name in (*CELL, "epochs") if frame[name].nunique() == 1 and name not in (x, legend)]
    title = spelt_out({name: frame[name].iloc[0] for name in alike}, ", ")
    return figure_title(title if x in ("tested_n", "task.test_n") else (title + tested_at(frame)).lstrip(", "), frame)


def _curves(frame: pd.DataFrame, score: str) -> pd.DataFrame:
    """Against epochs, a single count would be a single point. The leading score then has its learning curve."""
    if score != leading_score(frame) or frame["epochs"].nunique() > 1 or (frame["test_curve"] == "").all():
        return frame
    cells = frame.drop_duplicates("cell").filter(["cell", "variant", "floor", "chance", "_line", "_panel"])
    points = cells.merge(curve_points(frame, score))
    return points.assign(_place=points["epochs"])


def _set_axis(axes: Axes, frame: pd.DataFrame, x: str) -> bool:
    """Alike in every panel. Returns whether it is logarithmic."""
    ticks = frame.drop_duplicates("_place").sort_values("_place")
    places = ticks["_place"].to_numpy(float)
    low, high = places[0], places[-1]
    if is_number(frame[x]) and x not in ("n", "tested_n", "task.test_n") and 0 < 10 * low <= high:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
        if high < 30 * low and high < 1e5 and low >= 1e-3:  # there may be only one power of ten to go by
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:,g}")
        axes.set_xlim(low / (high / low) ** 0.05, high * (high / low) ** 0.05)
        return True
    gap = min(np.diff(places), default=abs(high) or 1)
    margin = max(0.3 * gap, 0.06 * (high - low))
    axes.set_xlim(low - margin, high + margin)
    axes.locator_params(axis="x", integer=bool((places % 1 == 0).all()), nbins=4)
    labels = [plain(text, 24) for text in spellings(ticks, x)]
    is_crowded = (1 + max(map(len, labels))) * (high - low + 2 * margin) > 36 * gap
    if not is_number(frame[x]) or not (is_crowded or x in COSTS):
        axes.set_xticks(places, labels, rotation=90 if is_crowded else 0)
        axes.xaxis.set_minor_locator(NullLocator())
    return False


def _numbers(rows: pd.DataFrame, x: str, score: str) -> pd.DataFrame:
    rows = rows.sort_values("_place", kind="stable")
    rows = rows.assign(_x=rows["_place"] if is_number(rows[x]) else spellings(rows, x))
    table = by_seed(rows, ["_panel", "_line", "_x"], score).sort_values(["_panel", "_line"], kind="stable")
    return table.rename(columns={"_panel": "panel", "_line": "series", "_x": x})
