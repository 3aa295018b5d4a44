"""A diagnosis, drawn."""

import itertools
from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from experiments.analysis.diagnostics import Diagnosis
from experiments.reporting.drawing import FLOOR, GREY, LARGE, SMALL, WIDTH, add_legend, dress, plain, titled
from experiments.reporting.styles import Palette, Style

UNTRAINED: Style = {"color": GREY, "linestyle": "--", "marker": ".", "markersize": 3}
SHADE, SHADE_ALPHA = "#F0D060", 0.4  # of a position that every problem scores
MAX_MAPS = 8  # layers, and heads
MAX_LABELLED = 12  # bars


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(plain(title), fontsize=LARGE)
    axes.set_xlabel(plain(x), fontsize=LARGE)
    axes.set_ylabel(y, fontsize=LARGE)


def overview(found: Diagnosis, title: str, model: str = "gpt") -> Figure:
    """Gradients and probes by position above, and errors below, in that model's colour."""
    figure = titled(title, WIDTH, 4.2)
    layout = [
        ["gradients", "probes" if found.probes else "gradients"],
        ["places", "groups" if found.errors_by_group else "places"],
    ]
    panels = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    for axes in panels.values():
        dress(axes)
    named = pd.DataFrame({"model": [model]})
    own = Palette(named).styles(named, "model")[model]
    styles = dict(zip(found.gradients, (UNTRAINED, own), strict=True))
    line: Style = {"linewidth": 1.1, "markevery": 1 + len(found.scored) // 40}
    keys = {"scored positions": Line2D([], [], color=SHADE, alpha=SHADE_ALPHA, linewidth=7, solid_capstyle="butt")}

    for when, norms in found.gradients.items():
        panels["gradients"].plot(norms.where(norms > 0, float("nan")).numpy(), label=when, **line, **styles[when])
    panels["gradients"].set_yscale("log")
    _label(panels["gradients"], "Gradient of the answer's loss", "Input position", "Mean norm")
    _shade(panels["gradients"], found.scored)
    if found.probes:
        axes = panels["probes"]
        for when, shares in found.probes.items():
            axes.plot(list(shares), _percent(shares), label=when, **line, **styles[when])
        floor: Style = FLOOR | {"label": "commonest class"}
        (keys[floor["label"]],) = axes.plot(list(found.probe_floor), _percent(found.probe_floor), **floor)
        axes.set_ylim(-4, 104)
        _label(axes, f"Linear probe for the {found.probe_name}", "Position", "Held-out accuracy (%)")
        _shade(axes, found.scored)
    add_legend(figure, styles, keys)

    _bars(panels["places"], dict(enumerate(found.errors_by_place, 1)), own["color"])
    _label(panels["places"], "Errors by place in the answer", "Target, from the left", "Wrong (%)")
    if groups := found.errors_by_group:
        axes, x_label = panels["groups"], str(found.group_name).capitalize()
        _bars(axes, {group: share for group, (share, _) in groups.items()}, own["color"])
        if len(groups) <= MAX_LABELLED:
            axes.set_xticks(list(groups), [f"{group}\n({count})" for group, (_, count) in groups.items()])
            x_label += " (problems)"
        _label(axes, f"Errors by {found.group_name}", x_label, "Problems wrong (%)")
    return figure


def _percent(shares: Mapping[int, float]) -> list[float]:
    return [100 * share for share in shares.values()]


def _shade(axes: Axes, scored: list[float]) -> None:
    """Paler where fewer problems have a target."""
    start = -0.5
    for share, alike in itertools.groupby(scored):
        end = start + len(list(alike))
        if share:
            axes.axvspan(start, end, color=SHADE, alpha=SHADE_ALPHA * (0.2 + 0.8 * share), linewidth=0, zorder=0)
        start = end
    axes.set_xlim(-0.5, start)


def _bars(axes: Axes, shares: Mapping[int, float], colour: str) -> None:
    bars = axes.bar(list(shares), _percent(shares), 0.6, color=colour)
    if len(shares) <= MAX_LABELLED:
        axes.set_xticks(list(shares))
        axes.bar_label(bars, fmt="%.1f", fontsize=SMALL)
    axes.set(xlim=(min(shares) - 1, max(shares) + 1), ylim=(0, 110))


def attention(found: Diagnosis, title: str) -> Figure:
    """A map for each layer that attends, and each head."""
    layers = [maps[:MAX_MAPS] for maps in found.attention[:MAX_MAPS]]
    heads, length = max(map(len, layers)), len(found.scored)
    figure = titled(title, WIDTH, 0.5 + len(layers) * min(3.5, 6 / heads))
    grid = figure.subplots(len(layers), heads, sharex=True, sharey=True, squeeze=False)
    for row, name, maps in zip(grid, found.attention_layers, layers, strict=False):
        for head, (axes, weights) in enumerate(zip(row, maps, strict=False), 1):
            queries, keys = weights.shape
            extent = (-0.5, keys - 0.5, length - 0.5, length - queries - 0.5)
            image = axes.imshow(weights.numpy(), vmin=0, vmax=1, cmap="Blues", extent=extent)
            axes.set_title(plain(f"{name}, head {head}" if len(maps) > 1 else name), fontsize=SMALL)
            axes.tick_params(labelsize=SMALL)
            axes.locator_params(integer=True, nbins=4, min_n_ticks=1)
        for unused in row[len(maps) :]:
            unused.set_visible(False)
    figure.supxlabel("Position attended to", fontsize=LARGE)
    figure.supylabel("Position attending", fontsize=LARGE)
    bar = figure.colorbar(image, ax=grid, shrink=0.7)
    bar.set_label("Mean weight", fontsize=LARGE)
    bar.ax.tick_params(labelsize=SMALL)
    return figure
