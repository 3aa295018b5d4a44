"""What all figures share: sizes, panels, legends and files. No pyplot, so nothing global changes."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.textpath import TextToPath
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from experiments.common import scores
from experiments.common.terminal import harmless
from experiments.reporting.floors import floors
from experiments.reporting.numbers import read_off
from experiments.reporting.results_file import csv_text
from experiments.reporting.styles import DASHES, Style

GREY = "#555555"
FLOOR: Style = {"color": "#B8B8B8", "linewidth": 2.2, "zorder": 1}
MAX_PANELS = 12
MAX_MARKED = 25  # points on a line
COLUMN, WIDTH = 3.3, 7.0  # inches: one column of a journal's page, and two
SMALL, LARGE = 7, 8  # points, at those widths
Keys = dict[str, Line2D]  # a legend's entries that are no series


class PaperFigure(Figure):
    numbers: pd.DataFrame | None = None  # what it shows

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):  # journals refuse Type 3 fonts
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=160)
        return buffer.getvalue()


def rendered(figure: Figure, name: str) -> dict[str, bytes]:
    """The contents of NAME.png, NAME.pdf and NAME.csv. They are undated, so that a rebuild is identical."""
    made = {}
    for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a crowded layout, for one
            figure.savefig(buffer, format=kind, dpi=300 if figure.get_figwidth() <= COLUMN else 200, metadata=metadata)
        figure.set_layout_engine("none")  # working it out takes longer than drawing
        made[f"{name}.{kind}"] = buffer.getvalue()
    numbers = getattr(figure, "numbers", None)
    return made | {f"{name}.csv": csv_text(read_off(figure) if numbers is None else numbers).encode()}


def plain(text: str, width: int | None = None) -> str:
    """Wrapped at `width`. A character that the fonts lack is spelt as its code, or all such would look alike."""
    text = harmless(text)
    if not text.isascii():
        families = (font_manager.FontProperties(family=[name]) for name in matplotlib.rcParams["font.family"])
        fonts = [font_manager.get_font(font_manager.findfont(family)) for family in families]
        lacking = {ord(c) for c in text if c != "\n" and not any(font.get_char_index(ord(c)) for font in fonts)}
        text = text.translate({code: f"[U+{code:04X}]" for code in lacking})
    if width:
        lines = text.replace(" = ", "\xa0=\xa0").splitlines()  # "n = 7" stays on one line
        text = "\n".join(textwrap.fill(line, width) for line in lines).replace("\xa0", " ")
    return text.replace("$", r"\$")  # or Matplotlib reads it as mathematics


def letters(inches: float) -> int:
    """How many fit on a line."""
    return int(15.5 * inches)


def some(values: Sequence[Any]) -> list[Any]:
    """All of them, or an even selection if there are too many for a figure."""
    count = min(len(values), MAX_PANELS)
    return [values[i * (len(values) - 1) // max(1, count - 1)] for i in range(count)]


def titled(title: str, width: float, height: float) -> PaperFigure:
    """With room for the title above that height."""
    title = plain(title, letters(width))
    figure = PaperFigure(figsize=(width, height + 0.15 * len(title.splitlines())), layout="constrained")
    figure.suptitle(title, fontsize=LARGE)
    return figure


def dress(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.tick_params(which="both", labelsize=SMALL)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set_fontsize(SMALL)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#EBEBEB", linewidth=0.5)
    axes.set_axisbelow(True)


def axis_label(*names: str) -> str:
    """Of one score, or of several in the same unit."""
    text = scores.title(names[0]) if len(names) == 1 else scores.unit(names[0]).capitalize()
    return f"{text} (%)" if scores.is_share(names[0]) else text


def score_panels(
    title: str, panels: Sequence[tuple[str, Sequence[str]]], x_label: str, lines: int = 1
) -> tuple[PaperFigure, list[Axes]]:
    """Each panel is a name and its scores. Two fit in a column. Panels of one score share a scale."""
    columns = 1 if len(panels) <= 2 else 2 if len(panels) == 4 else 3
    rows, width = math.ceil(len(panels) / columns), COLUMN if columns == 1 else WIDTH
    height = (2.0 if rows == 1 else 1.65) + (0.6 if lines > 10 else 0)
    figure = titled(title, width, rows * height + 0.35)
    first: dict[str, Axes] = {}
    is_mixed = len({axis_label(*names) for _, names in panels}) > 1
    for i, (name, names) in enumerate(panels):
        axes, y_label = figure.add_subplot(rows, columns, i + 1), axis_label(*names)
        dress(axes)
        axes.set_title(plain(name, letters(width / columns - 0.3)), fontsize=LARGE, pad=4)
        if scores.is_share(names[0]):
            axes.set_ylim(-4, 104)
        elif first.setdefault(y_label, axes) is not axes:
            axes.sharey(first[y_label])
        axes.tick_params(labelleft=is_mixed or i % columns == 0)
        if is_mixed or i % columns == 0:
            axes.set_ylabel(plain(y_label, letters(height + 0.3)), fontsize=LARGE)
        if i + columns >= len(panels):
            axes.set_xlabel(plain(x_label), fontsize=LARGE)
    return figure, list(figure.axes)


def add_legend(figure: Figure, styles: dict[str, Style], keys: Keys) -> None:
    """Below the panels, in as many columns as fit."""
    width, height = figure.get_size_inches()
    entries = [*((name, Line2D([], [], linewidth=1.1, **style)) for name, style in styles.items()), *keys.items()]
    labels = [plain(name, letters(width - 0.5)) for name, _ in entries]
    font, ruler = font_manager.FontProperties(size=SMALL), TextToPath()
    lines = [line for label in labels for line in label.splitlines()]
    longest = max(ruler.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines)
    columns = max(1, min(len(entries), int(72 * width / (longest + 3.6 * SMALL))))
    figure.set_size_inches(width, height + 0.1 + 0.135 * math.ceil(len(lines) / columns))
    spacing = {"handlelength": 2.4, "handletextpad": 0.4, "columnspacing": 0.8, "labelspacing": 0.35, "borderpad": 0}
    handles = [handle for _, handle in entries]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, prop=font, **spacing)


def draw_seeds(axes: Axes, rows: pd.DataFrame, x: str, score: str, style: Style) -> list[Any]:
    """A dot for each seed, and a line through the medians of the cells. Returns what it drew."""
    values = scores.scale(score) * rows[score].astype(float)
    medians = values.groupby([rows[x], rows["cell"]]).median()
    is_dense = len(medians) > MAX_MARKED
    line: Style = {"linewidth": 1.1, "zorder": 3, "markevery": 0.15 if is_dense else None} | style
    (drawn,) = axes.plot(medians.index.get_level_values(0).to_numpy(float), medians.to_numpy(), **line)
    return [drawn, axes.scatter(rows[x], values, 1.5 if is_dense else 5, style["color"], alpha=0.4, linewidths=0)]


def nudge(axes: Axes, drawn: list[Any], place: int, count: int) -> None:
    """Sets series side by side, or those with equal scores would hide each other. Their numbers stay as they are."""
    points = min(2.0, 12 / count) * (place - (count - 1) / 2)
    moved = offset_copy(axes.transData, axes.figure, x=points, units="points")  # type: ignore[arg-type]
    for artist in drawn:
        if isinstance(artist, Line2D):
            artist.set_transform(moved)
        else:
            artist.set_offset_transform(moved)


def draw_floors(axes: Axes, rows: pd.DataFrame, x: str, score: str, keys: Keys) -> None:
    """Adds each to `keys`. A floor that is the same throughout spans the panel."""
    for name, floor in floors(rows, x, score).items():
        names = [other for other, key in keys.items() if key.get_color() == FLOOR["color"]]
        style: Style = FLOOR | {"linestyle": DASHES[[*names, name].index(name) % len(DASHES)], "label": name}
        if floor.nunique() == 1:
            keys[name] = axes.axhline(100 * floor.iloc[0], **style)
        else:
            (keys[name],) = axes.plot(floor.index.to_numpy(float), 100 * floor.to_numpy(), **style)


def score_dashes(place: int) -> Style:
    """Where one panel shows several scores of each series."""
    return {"linestyle": ("-", "--", ":", "-.")[place % 4]}


def score_key(place: int) -> Line2D:
    return Line2D([], [], color=GREY, linewidth=1.1, **score_dashes(place))


def seed_key() -> Keys:
    return {"one seed": Line2D([], [], linestyle="", marker="o", markersize=2, color=GREY, alpha=0.6)}
