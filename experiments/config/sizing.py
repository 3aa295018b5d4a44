"""Turning a model's dials until it has the number of parameters that was asked for."""

import bisect
import functools
from collections.abc import Callable, Mapping

from torch import nn

from mingpt.shapes import shapes_only

TOLERANCE = 0.025
FRIENDLY = 8  # GPUs multiply such widths fastest


def count_parameters(build: Callable[[], nn.Module]) -> int:
    try:
        with shapes_only():
            model = build()
    except (RuntimeError, TypeError):  # its constructor reads a tensor's values
        model = build()
    return sum(weight.numel() for weight in model.parameters())


def fits(count: int, budget: int) -> bool:
    return abs(count - budget) <= TOLERANCE * budget


def search(count: Callable[[dict[str, int]], int], dials: Mapping[str, range], budget: int) -> dict[str, int]:
    """Turns each dial in order, and the next only while the budget is missed. Returns the nearest setting found."""
    turned: dict[str, int] = {}
    for dial, values in dials.items():
        turned[dial] = _turn(functools.cache(lambda value, dial=dial: count(turned | {dial: value})), values, budget)
        if fits(count(turned), budget):
            break
    return turned


def _turn(count: Callable[[int], int], values: range, budget: int) -> int:
    reach = 1  # doubled first, so that a small budget never builds a large model
    while reach < len(values) and count(values[reach - 1]) < budget:
        reach *= 2
    place = min(bisect.bisect_left(values[:reach], budget, key=count), len(values) - 1)
    above = values[place]

    def closest(*candidates: int) -> int:
        within = (min(max(value, values[0]), values[-1]) for value in candidates)
        return min(within, key=lambda value: abs(count(value) - budget))

    if values.step == 1 and above > FRIENDLY:
        friendly = above // FRIENDLY * FRIENDLY
        if fits(count(preferred := closest(friendly, friendly + FRIENDLY)), budget):
            return preferred
    return closest(above - values.step, above)
