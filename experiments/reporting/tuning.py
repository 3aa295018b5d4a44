"""The grids behind tuned rates, from the `tuning` column: their figure, and a table of the rates chosen."""

import math

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from experiments.common.errors import UserError
from experiments.common.scores import scale
from experiments.reporting import drawing
from experiments.reporting.labels import labelled, natural, spelt_out, telling_apart
from experiments.reporting.styles import Palette
from experiments.reporting.summary import figure_title
from experiments.reporting.tables import Table

RING = {"linestyle": "", "marker": "o", "markersize": 9, "fillstyle": "none", "markeredgewidth": 0.7}
WHERE = ["task", "task.path", "size", "n"]


def tuning_figure(results: pd.DataFrame) -> Figure:
    """Each tuned cell's validation score at each rate of its grid, with a ring round the rate that was chosen."""
    frame = labelled(results)
    return draw_tuning(frame, Palette(frame))


def draw_tuning(frame: pd.DataFrame, palette: Palette) -> Figure:
    cells = _tuned_cells(frame[frame["tuning"] != ""])
    if cells.empty:
        raise UserError("none of these runs has a tuned rate. Choose rates with decoylab tune.")
    where = [name for name in WHERE if name in cells]
    apart = [name for name in where if cells[name].nunique(dropna=False) > 1]
    apart += telling_apart(cells, ["series", *apart], ["epochs"])
    grid = pd.DataFrame(
        {"panel": spelt_out(cell[apart].dropna()), "series": cell["series"], "lr": float(rate)}
        | {
            "score": cell["tuning"].split()[0],
            "mean": float(value),
            "chosen": math.isclose(float(rate), cell["lr"], rel_tol=1e-4),
        }
        for _, cell in cells.iterrows()
        for rate, _, value in (pair.partition(":") for pair in cell["tuning"].split()[1:])
    )
    groups = dict(list(grid.groupby(["panel", "score"])))
    shown = drawing.some(sorted(groups, key=lambda key: natural(key[0])))
    alike = cells[where].drop(columns=apart, errors="ignore").iloc[0].dropna()
    title = figure_title(f"Tuning: {spelt_out(alike, ', ')}".removesuffix(": "), cells)
    styles = palette.styles(cells)
    panels = [(name, [score]) for name, score in shown]
    figure, all_axes = drawing.score_panels(title, panels, "Learning rate", len(styles))
    keys = {"chosen": Line2D([], [], color=drawing.GREY, **RING)}  # type: ignore[arg-type]
    for (name, score), axes in zip(shown, all_axes, strict=True):
        for series, own in groups[name, score].sort_values("lr").groupby("series", sort=False):
            values, style = scale(score) * own["mean"], styles[series]
            axes.plot(own["lr"], values, linewidth=1.1, **style)
            axes.plot(own["lr"][own["chosen"]], values[own["chosen"]], color=style["color"], zorder=4, **RING)  # type: ignore[arg-type]
        axes.set_xscale("log")
        if grid["lr"].max() >= 10 * grid["lr"].min():
            axes.xaxis.set_minor_formatter(NullFormatter())
        in_panel = cells[[spelt_out(cell.dropna()) == name for _, cell in cells[apart].iterrows()]]
        drawing.draw_floors(axes, in_panel, "n", score, keys)
    drawing.add_legend(figure, styles, keys)
    figure.numbers = grid
    return figure


def rate_table(frame: pd.DataFrame) -> Table:
    rows = []
    for _, cell in _tuned_cells(frame).sort_values(["task", "size", "_rank", "n"]).iterrows():
        rates = [float(pair.partition(":")[0]) for pair in cell["tuning"].split()[1:]]
        grid = f"{len(rates)} from {min(rates):g} to {max(rates):g}" if rates else ""
        rate = f"{cell['lr']:g}" + (" (at the grid's edge)" if cell["tuned"] == "edge" else "")
        rows.append([cell["series"], cell["task"], cell["size"], cell["n"], cell["epochs"], rate, grid])
    return Table.of(["Model", "Task", "Size", "n", "Epochs", "Rate", "Rates tried"], rows, group=max(1, len(rows)))


def _tuned_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each, at its highest count."""
    return frame[frame["tuned"] != ""].sort_values(["_rank", "n", "epochs"]).drop_duplicates("cell", keep="last")
