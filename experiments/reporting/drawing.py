"""What all figures share: colours, panels, legends and files. No pyplot, so nothing global changes."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from experiments.common import scores
from experiments.common.terminal import harmless
from experiments.reporting.summary import MODEL_ORDER

# Okabe and Ito's colours for colour-blind readers. Each series has a marker of its own as well.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
GREY = "#555555"
MAX_PANELS = 12
WIDTH = 7.0  # inches: two columns of a journal's page
Style = dict[str, Any]


class PaperFigure(Figure):
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):  # journals refuse Type 3 fonts
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=120)
        return buffer.getvalue()


def rendered(figure: Figure, name: str) -> dict[str, bytes]:
    """The contents of NAME.png and NAME.pdf. They are undated, so that a rebuild is identical."""
    made = {}
    for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of glyphs that the font lacks, for one
            figure.savefig(buffer, format=kind, dpi=200, metadata=metadata)
        made[f"{name}.{kind}"] = buffer.getvalue()
    return made


def plain(text: str) -> str:
    return harmless(text).replace("$", r"\$")  # or Matplotlib reads it as mathematics


def styles_of(names: Iterable[str]) -> dict[str, Style]:
    """The built-in models keep their colours from figure to figure."""
    series = list(dict.fromkeys(names))
    usual = {model.upper(): i for i, model in enumerate(MODEL_ORDER) if model.upper() in series}
    spare = (i for i in itertools.count() if i not in usual.values())
    slots = {name: usual[name] if name in usual else next(spare) for name in series}
    return {
        name: {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)]} for name, i in slots.items()
    }


def some(values: Sequence[Any]) -> list[Any]:
    """All of them, or an even selection if there are too many for a figure."""
    count = min(len(values), MAX_PANELS)
    return [values[i * (len(values) - 1) // max(1, count - 1)] for i in range(count)]


def dress(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#E5E5E5", linewidth=0.6)
    axes.set_axisbelow(True)


def axis_label(score: str) -> str:
    return scores.title(score) + " (%)" * scores.is_share(score)


def score_panels(title: str, names: Sequence[str], x_label: str, score: str) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each name, all on one scale. That of a share runs from 0 to 100%."""
    columns = 2 if len(names) == 4 else min(3, len(names))
    rows = math.ceil(len(names) / columns)
    height = 2.7 if rows == 1 else 1.9 * rows
    figure = PaperFigure(figsize=(WIDTH if columns > 1 else 6.3, height + 0.7), layout="constrained")
    figure.suptitle(plain(textwrap.fill(title, 90)), fontsize=10)
    panels = [figure.add_subplot(rows, columns, i + 1) for i in range(len(names))]
    for i, (name, axes) in enumerate(zip(names, panels, strict=True)):
        dress(axes)
        axes.set_title(plain(textwrap.fill(name, 90 // columns)), fontsize=9)
        if scores.is_share(score):
            axes.set_ylim(-4, 104)
        elif i:
            axes.sharey(panels[0])
        axes.tick_params(labelleft=i % columns == 0)
        if i % columns == 0:
            axes.set_ylabel(axis_label(score), fontsize=9)
        if i + columns >= len(names):
            axes.set_xlabel(plain(x_label), fontsize=9)
    return figure, panels


def add_legend(figure: Figure, styles: dict[str, Style], keys: dict[str, Line2D]) -> None:
    entries = {textwrap.fill(name, 70): Line2D([], [], markersize=4, **style) for name, style in styles.items()} | keys
    width, height = figure.get_size_inches()
    longest = max(len(line) for name in entries for line in name.splitlines())
    columns = max(1, min(len(entries), int(width / (0.45 + 0.065 * longest))))
    figure.set_size_inches(width, height + 0.18 * math.ceil(sum(name.count("\n") + 1 for name in entries) / columns))
    labels = list(map(plain, entries))
    figure.legend(entries.values(), labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8)


def draw_seeds(axes: Axes, x: Any, score: Any, style: Style) -> None:
    """A dot for each seed, and a line through the medians. Both arguments are columns of the results."""
    values = scores.scale(score.name) * score
    medians = values.groupby(x).median()
    axes.plot(medians.index, medians, linewidth=1.4, markersize=4, zorder=3, **style)
    axes.scatter(x, values, 7, style["color"], alpha=0.45, linewidths=0)


def seed_key() -> dict[str, Line2D]:
    return {"one seed": Line2D([], [], linestyle="", marker="o", markersize=2.5, color=GREY, alpha=0.6)}
