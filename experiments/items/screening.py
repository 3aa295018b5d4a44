"""Flagging and ranking the user's own candidates, of which only the excluded ones are left out."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from experiments.items import wording
from experiments.items.keying import Keying, key_of, verdict
from experiments.items.meaning import Entry, Space, flag_redundant, neighbours
from experiments.items.picking import WEIGHTS, Variety
from experiments.items.records import DISAGREES, Advance, Candidate, Dropped

AT_ONCE = 32  # candidates between two reports of progress


def screen(
    space: Space,
    keying: Keying | None,
    candidates: Sequence[Candidate],
    excluded: Sequence[str],
    near: float,
    count: int | None,
    advance: Advance,
) -> tuple[list[Entry], list[Dropped]]:
    """By construct, the best first. With `count`, so many of each are picked for variety, and the rest flagged."""
    banned = {wording.key(text): text for text in excluded}
    kept, dropped = [], []
    for one in candidates:
        if like := banned.get(wording.key(one.text)):
            dropped.append(Dropped(one.construct or "", one.typed, one.keyed, "excluded", like))
        else:
            kept.append(one)
    entries: list[Entry] = []
    for start in range(0, len(kept), AT_ONCE):
        placed = space.place(kept[start : start + AT_ONCE])
        if keying:
            _check_keys(keying, placed)
        entries += placed
        advance(len(entries), len(kept))
    if entries and excluded:
        vectors = np.stack([entry.vector for entry in entries])
        for entry, found in zip(entries, neighbours(vectors, near, space.embed(excluded)), strict=True):
            entry.flags += [f'near-copy of the excluded "{excluded[place]}"' for place, _ in found[:1]]

    by_construct = defaultdict(list)
    for entry in entries:
        entry.flags += _faults(entry)
        by_construct[entry.construct.name].append(entry)
    ranked = [entry for name in space.constructs for entry in _ranked(by_construct[name], count)]
    flag_redundant(ranked, near)
    return ranked, dropped


def _check_keys(keying: Keying, entries: list[Entry]) -> None:
    for entry, direction in zip(entries, keying.directions(entries), strict=True):
        if not entry.keyed and direction:
            entry.keyed = key_of(direction)
            entry.flags.append(f"key proposed: {entry.keyed}")
        entry.check = verdict(direction, entry.keyed)


def _faults(entry: Entry) -> list[str]:
    """What would have dropped a draft."""
    faults = [wording.fault(entry.text)]
    if wording.restates(entry.text, entry.construct.noun):
        faults.append(wording.RESTATES)
    if entry.check == DISAGREES:
        faults.append("keying disagrees")
    return list(filter(None, faults))


def _ranked(entries: list[Entry], count: int | None) -> list[Entry]:
    """Those with a fault come last, whatever their fit."""
    entries = sorted(entries, key=lambda entry: (bool(_faults(entry)), -entry.fit, entry.text))
    if count is None or count >= len(entries):
        return entries
    merits = np.array([entry.fit - WEIGHTS.flag * len(entry.flags) - bool(_faults(entry)) for entry in entries])
    variety = Variety(entries)
    for _ in range(count):
        best = int((merits - variety.costs).argmax())
        merits[best] = -np.inf
        variety.add(best)
    picked = [entry for entry, merit in zip(entries, merits, strict=True) if merit == -np.inf]
    others = [entry for entry, merit in zip(entries, merits, strict=True) if merit > -np.inf]
    for entry in others:
        entry.flags.append(f"not among the best {count}")
    return picked + others
