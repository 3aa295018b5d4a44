"""A score against any setting, with any other in the legend."""

import re

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from experiments.common.errors import UserError, nearest
from experiments.reporting.drawing import add_legend, draw_seeds, score_panels, seed_key, some, styles_of
from experiments.reporting.figures import N_LABEL
from experiments.reporting.results_file import CELL
from experiments.reporting.summary import labelled, leading_score, setting_columns
from experiments.spec.settings import SIZES, spelt

ALIASES = {"compute": "train_flops", "precision": "precision_setting"}
LABELS = {"n": N_LABEL, "train_flops": "Training compute (FLOPs)", "tested_n": "Length in testing, n"}
COSTS = ("train_flops", "train_seconds")


def setting_figure(results: pd.DataFrame, x: str, legend: str = "model", score: str | None = None) -> Figure:
    """`x` is a column of the results, or `compute`. Whatever else differs gets panels: only seeds are averaged.

    `score` is by default the test accuracy, or bits per byte on text.
    """
    frame = labelled(results, by=["tested_n"] if "tested_n" in results else [])
    x, legend = _column(frame, x), _column(frame, legend)
    frame = frame.dropna(subset=[x])
    score = score or leading_score(frame)
    if score not in frame:
        raise UserError(f"{score} is not a score of these runs. {nearest(score, frame.filter(regex='^(test|val)'))}")
    if frame[score].notna().any():  # leaves out the tasks that are scored otherwise
        frame = frame[frame.groupby("task")[score].transform("count") > 0]
    names = frame[legend].map(lambda value: str(value).upper() if legend == "model" else _named(legend, value))
    if x in COSTS and legend != "size" and frame["size"].nunique() > 1:  # a line is one model, trained for longer
        names = names + " size=" + frame["size"]
    frame = frame.assign(line=names, place=_places(frame, x))
    apart = _what_else_differs(frame, x)
    panels = dict(list(frame.groupby(lambda i: " ".join(_named(k, frame.at[i, k]) for k in apart), sort=False)))
    titles = some(list(panels))
    shared = ", ".join(
        _named(k, frame[k].iloc[0]) for k in (*CELL, "epochs") if frame[k].nunique() == 1 and k != legend
    )
    figure, all_axes = score_panels(shared, titles, LABELS.get(x, x), score)
    styles = styles_of(frame["line"])
    ticks = frame.groupby("place")[x].first()
    for title, axes in zip(titles, all_axes, strict=True):
        for line, rows in panels[title].groupby("line", sort=False):
            draw_seeds(axes, rows["place"], rows[score], styles[line])
        if _is_wide(frame, x):
            axes.set_xscale("log")
        elif len(ticks) <= 12 and x not in COSTS:
            axes.set_xticks(ticks.index, [shown_value(value).replace("$", r"\$") for value in ticks])
            axes.xaxis.set_minor_locator(NullLocator())
        if len(ticks) > 1:
            axes.update_datalim([(ticks.index[0], 0), (ticks.index[-1], 0)], updatey=False)  # alike in every panel
            axes.autoscale(axis="x")
    add_legend(figure, styles, seed_key())
    return figure


def by_length(results: pd.DataFrame, score: str = "accuracy") -> pd.DataFrame:
    """For runs that were tested at several lengths: a row for each, with its `tested_n` and its own test score."""
    columns = {name: int(m[1]) for name in results.columns if (m := re.fullmatch(rf"test_n(\d+)_{score}", name))}
    parts = [results.assign(tested_n=n, **{f"test_{score}": results[name]}) for name, n in columns.items()]
    return pd.concat(parts, ignore_index=True).dropna(subset=f"test_{score}") if parts else results.iloc[:0]


def _column(frame: pd.DataFrame, name: str) -> str:
    known = [*CELL, *COSTS, "epochs", "params", *setting_columns(frame)]
    column = ALIASES.get(name, name)
    if column not in known:
        raise UserError(f"{name} is not a setting of these runs. {nearest(name, [*known, 'compute'])}")
    if frame[column].isna().all():
        raise UserError(f"none of these runs has a value for {name}. Choose another setting.")
    return column


def shown_value(value: object) -> str:
    if isinstance(value, float):
        return "unset" if pd.isna(value) else f"{value:g}"
    return str(value).lower() if str(value) in ("True", "False") else spelt(value)


def _named(name: str, value: object) -> str:
    return f"{name}={shown_value(value)}"


def _is_number(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def _is_wide(frame: pd.DataFrame, x: str) -> bool:
    return _is_number(frame[x]) and x not in ("n", "tested_n") and 0 < 10 * frame[x].min() <= frame[x].max()


def _places(frame: pd.DataFrame, x: str) -> pd.Series:
    if _is_number(frame[x]):
        return frame.groupby(["cell", "epochs"])[x].transform("median") if x == "train_seconds" else frame[x]
    shown = frame[x].map(shown_value)
    order = shown.unique() if x == "model" else sorted(shown.unique(), key=lambda v: (v.zfill(12), v))
    if x == "size":
        order = sorted(order, key=lambda size: int(size) if size.isdecimal() else SIZES.get(size, 0))
    return shown.map({value: i for i, value in enumerate(order)})


def _what_else_differs(frame: pd.DataFrame, x: str) -> list[str]:
    """The fewest settings, taken in order, that leave one cell at each point of each line."""
    # Costs and counts seldom coincide, so there a point goes by the setting that moves it.
    point = ["line", "epochs" if x in COSTS else "size" if x == "params" else "place"]
    apart: list[str] = []
    for name in (*CELL, "epochs", *setting_columns(frame), "cell"):
        if frame.groupby([*point, *apart], dropna=False)[name].nunique(dropna=False).max() > 1:
            apart.append(name)
    return apart
