"""Each model's colour and marker. The marker alone tells it from the others, for a page printed in grey."""

import colorsys
import itertools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib import colormaps, colors

Style = dict[str, Any]
Marker = tuple[str, str]  # its shape, and which part of it is filled

# Okabe and Ito's colours for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# In the order of tables and legends. Any others follow.
MODELS: dict[str, tuple[str, Marker]] = {
    "gpt": (COLOURS[0], ("o", "full")),
    "rnn": (COLOURS[1], ("s", "full")),
    "lstm": (COLOURS[2], ("^", "full")),
    "gru": (COLOURS[3], ("D", "full")),
    "ffn": (COLOURS[4], ("v", "full")),
    "attention_rnn": (COLOURS[5], ("P", "full")),
    "mingru": (COLOURS[6], ("X", "full")),
    "ngram": ("#6B4226", ("d", "full")),
    "llama": ("#004488", ("p", "full")),
    "attention": ("#332288", ("*", "full")),
    "window": ("#6F8FE8", ("*", "none")),
    "linear": ("#999933", ("<", "full")),
    "retnet": ("#8C510A", (">", "full")),
    "gla": ("#17A5B0", ("<", "none")),
    "mamba": ("#0B6623", ("P", "none")),
    "mamba2": ("#66B31E", ("X", "none")),
    "mlstm": ("#B030C0", (">", "none")),
    "deltanet": ("#D7191C", ("o", "none")),
    "gated_deltanet": ("#882255", ("s", "none")),
    "deltaproduct": ("#F5793A", ("D", "none")),
    "baseconv": ("#4F6272", ("^", "none")),
    "s4d": ("#7B5CD6", ("v", "none")),
    "seq2seq": ("#A6761D", ("+", "full")),
    "bahdanau": ("#EE3377", ("x", "full")),
    "transformer": ("#007A87", ("p", "none")),
}
# For plug-ins and variants.
SPARE = [(shape, half) for half in ("left", "bottom", "right", "top") for shape in "osD^vp<>"]
DASHES = ("-", (0, (4, 1.5)), (0, (4, 1.2, 1, 1.2)), (0, (8, 2)))
SIZES = {"*": 6.5, "P": 5.2, "X": 5.2, "+": 5.5, "s": 3.8, "D": 3.6}  # so that all look as large


class Palette:
    """The styles of one report. A model's variants have its colour, and dashes and a marker of their own."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._numbers: dict[str, int] = {}  # by label: which of its model's variants it is
        self._spare: dict[tuple[str, int], int] = {}  # by model and that number: its place in SPARE
        for model in sorted(set(_kinds(frame)) - set(MODELS)):
            self._claim(model, 0)
        for _, rows in frame.groupby("task") if "task" in frame else ():
            self.styles(rows)

    def styles(self, frame: pd.DataFrame, labels: str = "series") -> dict[str, Style]:
        """For the lines of one figure. A label that an earlier figure had keeps its style."""
        models: Mapping[str, str] = dict(zip(frame[labels], _kinds(frame), strict=True))
        chosen: dict[str, tuple[str, int]] = {}
        for label in sorted(models, key=lambda label: label not in self._numbers):
            wanted = itertools.chain([self._numbers.get(label, 0)], itertools.count())
            number = next(number for number in wanted if (models[label], number) not in chosen.values())
            chosen[label] = models[label], number
            self._numbers.setdefault(label, number)
        return {label: self._style(*chosen[label]) for label in models}

    def _style(self, model: str, number: int) -> Style:
        colour, marker = self._look(model)
        if number:
            marker = SPARE[self._claim(model, number, shape=marker[0])]
        return line_style(colour, marker) | {"linestyle": DASHES[number % len(DASHES)]}

    def _look(self, model: str) -> tuple[str, Marker]:
        if model in MODELS:
            return MODELS[model]
        place = self._claim(model, 0)
        return _spare_colour(place), SPARE[place]

    def _claim(self, model: str, number: int, shape: str | None = None) -> int:
        """The name picks the place, so that it is the same in the next report unless another has taken it."""
        if (model, number) not in self._spare:
            start, taken = zlib.crc32(model.encode()), list(self._spare.values())
            alike = [i for i, marker in enumerate(SPARE) if marker[0] == shape]
            places = alike + [(start + i) % len(SPARE) for i in range(len(SPARE))]
            self._spare[model, number] = min(places, key=taken.count)
        return self._spare[model, number]


def _kinds(frame: pd.DataFrame) -> pd.Series:
    """Each row's model. A decoder that was given other mixers is a model of its own."""
    if "_words" not in frame:
        return frame["model"]
    return frame["model"] + frame["_words"].map(lambda words: words.get("model.mixers", ""))


def _spare_colour(place: int) -> str:
    channels = colorsys.hsv_to_rgb(0.13 + place * 0.382 % 1, 0.85, 0.5 if place % 2 else 0.75)
    return "#" + "".join(f"{round(255 * channel):02X}" for channel in channels)


def line_style(colour: str, marker: Marker) -> Style:
    shape, fill = marker
    face = {"markerfacecolor": "white"} if fill == "none" else {"fillstyle": fill, "markerfacecoloralt": "white"}
    return {"color": colour, "marker": shape, "markersize": SIZES.get(shape, 4.4), "markeredgewidth": 0.7} | face


def ramp(labels: Sequence[str]) -> dict[str, Style]:
    """For the values of a setting, in order: from dark to light, in colours that are no model's."""
    markers = itertools.cycle(SPARE)
    shades = (colormaps["inferno"](0.15 + 0.6 * i / max(1, len(labels) - 1)) for i in range(len(labels)))
    return {label: line_style(colors.to_hex(next(shades)), next(markers)) for label in labels}
