"""Sorting results into a figure's panels and lines, so that each point is one cell."""

import numpy as np
import pandas as pd

from experiments.reporting.labels import (
    OF_A_MODEL,
    label,
    model_name,
    natural,
    setting_columns,
    spellings,
    spelt_out,
    telling_apart,
)
from experiments.reporting.results_file import CELL, column_of
from experiments.spec.settings import SIZES

COSTS = ("train_flops", "train_seconds", "steps")  # which grow as a run goes on
MEASURES = ("state_size", "params")  # which follow from a model's settings
MAX_VARIANTS = 6  # lines of one model in a panel


def arranged(frame: pd.DataFrame, x: str, legend: str) -> pd.DataFrame:
    """Adds to labelled results each row's `_place` along x, its `_line` and its `_panel`.

    What the model was asked, such as the task and n, gets panels. With models in the legend, a few variants of each get
    lines. Whatever else differs gets panels too.
    """
    frame = frame.assign(_place=_places(frame, x))
    key = ["cell", "epochs", "_place"]
    cells = frame.drop_duplicates(key)
    cells = cells.assign(_point=_points(cells, x), _line=legend + "=" + spellings(cells, legend))
    settings = [*CELL, "epochs", *setting_columns(cells), "cell"]
    asked = [name for name in settings if name in (*CELL, "epochs") or name.startswith("task.")]
    # A measure or a cost seldom has one value twice, so a line could pass through two problems unnoticed.
    always = ["task", "n"] if x in (*MEASURES, *COSTS) else ["task"]
    apart = [name for name in always if name not in (x, legend) and cells[name].nunique() > 1]
    size = []  # a line is one model, trained for longer
    if x in COSTS and legend != "size" and cells["size"].nunique() > 1:
        size = ["size"]
    apart += telling_apart(cells, ["_line", "_point", *size, *apart], asked)
    if legend == "model":
        lines = (_variants(own, x, ["_point", *size, *apart]) for _, own in cells.groupby("model"))
        cells["_line"] = pd.concat(lines)
    if size:
        cells["_line"] += " size=" + cells["size"]
    apart += telling_apart(cells, ["_line", "_point", *apart], settings)
    values = {name: spellings(cells, name) for name in apart}
    cells["_panel"] = [spelt_out({name: values[name][i] for name in apart}) for i in cells.index]
    return frame.merge(cells[[*key, "_line", "_panel"]], on=key)


def is_number(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def _places(frame: pd.DataFrame, x: str) -> pd.Series:
    if x in COSTS:
        return frame.groupby(["cell", "epochs"])[x].transform("median").astype(float)
    if is_number(frame[x]):
        return frame[x].astype(float)
    shown = spellings(frame, x)
    order = list(shown.unique())
    if x != "model":
        order.sort(key=lambda value: natural(str(SIZES.get(value, value)) if x == "size" else value))
    return shown.map({value: i for i, value in enumerate(order)})


def _points(cells: pd.DataFrame, x: str) -> pd.Series:
    """What steps along a line. For a cost it is the epochs, and for a measure the setting that moves it most."""
    if x not in MEASURES:
        return cells["epochs" if x in COSTS else "_place"]
    points = []
    for _, own in cells.groupby("model"):
        typed = sorted({name for words in own["_words"] for name in words if name.startswith(OF_A_MODEL)})
        names = ["size", *(name for name in typed if name in own and is_number(own[name].infer_objects()))]
        logs = np.log1p(own["_place"])
        moved = {name: logs.groupby(own[name], dropna=False).transform("mean").var(ddof=0) for name in names}
        points.append(spellings(own, max(names, key=lambda name: round(moved[name], 9))))
    return pd.concat(points)


def _variants(cells: pd.DataFrame, x: str, point: list[str]) -> pd.Series:
    """The label of each line of one model: the fewest of its settings that leave one cell at each point."""
    model = cells["model"].iloc[0]
    words = pd.DataFrame(cells["_words"].tolist(), cells.index).sort_index(axis=1)
    words = words[[name for name in words if column_of(name) not in (x, *point)]]
    own = [name for name in words if name.startswith(OF_A_MODEL)]
    # No line joins two kinds of a model, even where they never meet at a point.
    keys = [name for name in own if pd.to_numeric(words[name], errors="coerce").isna().all()]
    table = pd.concat([cells[point], words, cells["_says_tuned"].rename("tuned")], axis=1)
    keys += telling_apart(table, [*point, *keys], ["tuned", *own, *words])
    lines = table.assign(_model=model).groupby(["_model", *keys], dropna=False)
    if lines.ngroups > MAX_VARIANTS:
        return pd.Series(model_name(model), cells.index)
    labels = pd.Series("", cells.index)
    for _, rows in lines:
        named = [name for name in words if name in keys + own and rows[name].nunique(dropna=False) == 1]
        labels[rows.index] = label(model, rows[named].iloc[0].dropna().to_dict(), bool(rows["tuned"].all()))
    return labels
