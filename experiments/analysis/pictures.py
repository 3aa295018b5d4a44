"""A diagnosis, drawn."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.analysis.diagnostics import Diagnosis
from experiments.reporting.drawing import COLOURS, GREY, WIDTH, PaperFigure, dress, plain

LINES = ({"color": GREY, "linestyle": "--", "marker": "."}, {"color": COLOURS[0], "marker": "o", "markersize": 3})
MAX_MAPS = 8  # layers, and heads


def _figure(title: str, height: float) -> Figure:
    figure = PaperFigure(figsize=(WIDTH, height), layout="constrained")
    figure.suptitle(plain(textwrap.fill(title, 90)), fontsize=10)
    return figure


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, fontsize=9)
    axes.set_xlabel(x, fontsize=8)
    axes.set_ylabel(y, fontsize=8)


def overview(found: Diagnosis, title: str) -> Figure:
    """Gradients and probes by position above, and errors below."""
    figure = _figure(title, 5)
    layout = [
        ["gradients", "probes" if found.probes else "gradients"],
        ["places", "groups" if found.errors_by_group else "places"],
    ]
    panels = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    for axes in panels.values():
        dress(axes)

    for (when, norms), line in zip(found.gradients.items(), LINES, strict=True):
        panels["gradients"].plot(norms.where(norms > 0, float("nan")).numpy(), label=when, **line)  # type: ignore[arg-type]
    panels["gradients"].set_yscale("log")
    _label(panels["gradients"], "Gradient of the answer's loss", "Input position", "Mean norm")
    if found.probes:
        for by_position, line in zip(found.probes.values(), LINES, strict=True):
            panels["probes"].plot(list(by_position), [100 * v for v in by_position.values()], **line)  # type: ignore[arg-type]
        panels["probes"].set_ylim(-4, 104)
        _label(panels["probes"], f"Linear probe for the {found.probe_name}", "Position", "Held-out accuracy (%)")
    for name in {"gradients", "probes"} & panels.keys():
        length = len(next(iter(found.gradients.values())))
        shown = "scored positions" if name == "gradients" else None
        panels[name].axvspan(found.answer_start - 0.5, length - 0.5, color=COLOURS[4], alpha=0.15, lw=0, label=shown)
    figure.legend(
        *panels["gradients"].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False, fontsize=8
    )

    _bars(panels["places"], {str(i): share for i, share in enumerate(found.errors_by_place, 1)})
    _label(panels["places"], "Errors by place in the answer", "Place, from the left", "Wrong (%)")
    if found.errors_by_group:
        _bars(
            panels["groups"], {f"{group}\n({count})": share for group, (share, count) in found.errors_by_group.items()}
        )
        x_label = f"{str(found.group_name).capitalize()} (problems)"
        _label(panels["groups"], f"Errors by {found.group_name}", x_label, "Problems wrong (%)")
    return figure


def _bars(axes: Axes, shares: dict[str, float]) -> None:
    bars = axes.bar(range(1, len(shares) + 1), [100 * share for share in shares.values()], 0.6, color=COLOURS[1])
    if len(shares) <= 12:
        axes.set_xticks(range(1, len(shares) + 1), list(shares))
        axes.bar_label(bars, fmt="%.1f", fontsize=7)
    axes.set_ylim(0, 110)


def attention(found: Diagnosis, title: str) -> Figure:
    """A map for each layer and head."""
    layers = [maps[:MAX_MAPS] for maps in found.attention[:MAX_MAPS]]
    heads = max(map(len, layers))
    figure = _figure(title, 0.8 + len(layers) * min(3.5, 6 / heads))
    grid = figure.subplots(len(layers), heads, sharex=True, sharey=True, squeeze=False)
    for layer, maps in enumerate(layers):
        for head, weights in enumerate(maps):
            queries, length = weights.shape
            extent = (-0.5, length - 0.5, length - 0.5, length - queries - 0.5)
            image = grid[layer, head].imshow(weights.numpy(), vmin=0, vmax=1, cmap="Blues", extent=extent)
            grid[layer, head].set_title(f"layer {layer + 1}, head {head + 1}", fontsize=8)
            grid[layer, head].tick_params(labelsize=7)
            grid[layer, head].locator_params(integer=True, nbins=4)
    figure.supxlabel("Position attended to", fontsize=8)
    figure.supylabel("Position attending", fontsize=8)
    bar = figure.colorbar(image, ax=grid, shrink=0.7)
    bar.set_label("Mean weight", fontsize=8)
    bar.ax.tick_params(labelsize=7)
    return figure
