"""The numbers that go beside a figure."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from experiments.reporting.floors import floor_of


def by_seed(frame: pd.DataFrame, keys: Sequence[str], score: str) -> pd.DataFrame:
    """A row for each point: its keys, the median, the floor, and each seed's score. Shares run from 0 to 1."""
    keys = list(dict.fromkeys(keys))
    point = frame.groupby([*keys, *frame.columns.intersection(["cell"])], dropna=False, sort=False).ngroup()
    seeds = frame[score].astype(float).groupby([point, frame["seed"]]).first().unstack()
    middle = {"median": seeds.median(axis=1), "floor": floor_of(frame, score).groupby(point).max()}
    if "_paper" in frame:
        middle["paper"] = frame["_paper"].groupby(point).first()
    values = pd.concat([pd.DataFrame(middle), seeds.add_prefix("seed_")], axis=1).round(6)
    return pd.concat([frame[keys].groupby(point).first().assign(score=score), values], axis=1)


def read_off(figure: Figure) -> pd.DataFrame:
    """For a figure that brings no numbers of its own: its lines, dots, bars and images, as they are drawn."""
    parts = []
    for i, axes in enumerate(figure.axes, 1):
        drawn: list[tuple[Any, Any]] = []
        drawn += [(line, line.get_xydata()) for line in axes.lines if line.get_transform() == axes.transData]
        drawn += [(own, own.get_offsets()) for own in axes.collections if own.get_offset_transform() == axes.transData]
        tables = [(artist, pd.DataFrame(points, columns=["x", "y"])) for artist, points in drawn]
        for bars in axes.containers:
            boxes = [bar.get_bbox() for bar in bars if isinstance(bar, Rectangle)]
            is_upright = getattr(bars, "orientation", None) != "horizontal"
            ends = [(box.intervalx.mean(), box.y1) if is_upright else (box.x1, box.intervaly.mean()) for box in boxes]
            tables.append((bars, pd.DataFrame(ends, columns=["x", "y"])))
        for image in axes.images:
            pixels = image.get_array()
            if pixels is not None and pixels.ndim == 2:
                tables.append((image, pd.DataFrame(pixels).add_prefix("x_").rename_axis("y").reset_index()))
        for j, (artist, table) in enumerate(tables, 1):
            name = str(artist.get_label() or "_")
            table.insert(0, "series", j if name.startswith("_") else name)
            table.insert(0, "panel", axes.get_title() or i)
            parts.append(table)
    return pd.concat(parts, ignore_index=True).round(9) if parts else pd.DataFrame(columns=["panel", "series"])
