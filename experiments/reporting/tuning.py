"""The grids behind tuned rates, from the `tuning` column: their figure, and a table of the rates chosen."""

import math

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from experiments.common.scores import scale
from experiments.reporting import drawing
from experiments.reporting.labels import natural, spelt_out, telling_apart
from experiments.reporting.styles import Palette, Style
from experiments.reporting.summary import figure_title
from experiments.reporting.tables import Table

RING: Style = {"linestyle": "", "marker": "o", "markersize": 9, "fillstyle": "none", "markeredgewidth": 0.7}
WHERE = ["task", "task.path", "size", "n"]


def draw_tuning(frame: pd.DataFrame, palette: Palette) -> Figure:
    """Each tuned cell's validation score at each rate of its grid, with a ring round the rate that was chosen."""
    cells = _tuned_cells(frame[frame["tuning"] != ""])
    where = [name for name in WHERE if name in cells]
    apart = [name for name in where if cells[name].nunique(dropna=False) > 1]
    apart += telling_apart(cells, ["series", *apart], ["epochs"])
    cells = cells.assign(_panel=[spelt_out(cell[apart].dropna()) for _, cell in cells.iterrows()])
    grid = pd.DataFrame(
        {
            "panel": cell["_panel"],
            "series": cell["series"],
            "lr": rate,
            "score": cell["tuning"].split()[0],
            "mean": mean,
            "chosen": math.isclose(rate, cell["lr"], rel_tol=1e-4),
        }
        for _, cell in cells.iterrows()
        for rate, mean in _means(cell["tuning"]).items()
    )
    groups = dict(list(grid.groupby(["panel", "score"])))
    shown = drawing.some(sorted(groups, key=lambda key: natural(key[0])))
    alike = cells[where].drop(columns=apart, errors="ignore").iloc[0].dropna()
    title = figure_title(f"Tuning: {spelt_out(alike, ', ')}".removesuffix(": "), cells)
    styles = palette.styles(cells)
    panels = [(name, [score]) for name, score in shown]
    figure, all_axes = drawing.score_panels(title, panels, "Learning rate", len(styles))
    keys = {"chosen": Line2D([], [], color=drawing.GREY, **RING)}
    for (name, score), axes in zip(shown, all_axes, strict=True):
        for series, own in groups[name, score].sort_values("lr").groupby("series", sort=False):
            values, style = scale(score) * own["mean"], styles[series]
            axes.plot(own["lr"], values, linewidth=1.1, **style)
            axes.plot(own["lr"][own["chosen"]], values[own["chosen"]], color=style["color"], zorder=4, **RING)
        axes.set_xscale("log")
        if grid["lr"].max() >= 10 * grid["lr"].min():
            axes.xaxis.set_minor_formatter(NullFormatter())
        drawing.draw_floors(axes, cells[cells["_panel"] == name], "n", score, keys)
    drawing.add_legend(figure, styles, keys)
    figure.numbers = grid
    return figure


def rate_table(frame: pd.DataFrame) -> Table:
    rows = []
    for _, cell in _tuned_cells(frame).sort_values(["task", "size", "_rank", "n"]).iterrows():
        rates = _means(cell["tuning"])
        grid = f"{len(rates)} from {min(rates):g} to {max(rates):g}" if rates else ""
        rate = f"{cell['lr']:g}" + (" (at the grid's edge)" if cell["tuned"] == "edge" else "")
        rows.append([cell["series"], cell["task"], cell["size"], cell["n"], cell["epochs"], rate, grid])
    return Table.of(["Model", "Task", "Size", "n", "Epochs", "Rate", "Rates tried"], rows, group=max(1, len(rows)))


def _means(tuning: str) -> dict[float, float]:
    return {float(rate): float(mean) for rate, mean in (pair.split(":") for pair in tuning.split()[1:])}


def _tuned_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each, at its highest count."""
    return frame[frame["tuned"] != ""].sort_values(["_rank", "n", "epochs"]).drop_duplicates("cell", keep="last")
