"""From a language model to a list: by drafting until enough pass, or as raw samples."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from experiments.items import wording
from experiments.items.drafting import SAMPLES_A_PROMPT, Drafter
from experiments.items.keying import Keying
from experiments.items.meaning import Entry, Space, flag_redundant
from experiments.items.picking import DUPLICATE, Known, Pool
from experiments.items.records import POSITIVE, REVERSED, Advance, Construct, Dropped, Item

# Samples for each item that is asked for. A model that follows no instructions needs more.
CHAT_SAMPLES, LIST_SAMPLES = 5, 25
PATIENCE = 4  # where too few pass, sampling goes on to so many times as much


def shares(construct: Construct, count: int, reversed_count: int | None) -> dict[str, int]:
    """How many items each keying gets. By default as among the examples, and one at least if there are enough."""
    if reversed_count is None:
        keys = Counter(construct.examples.values())
        reversed_count = round(count * keys[REVERSED] / max(1, keys.total()))
        if keys[POSITIVE] and keys[REVERSED] and count > 1:
            reversed_count = min(max(reversed_count, 1), count - 1)
    given = {POSITIVE: count - reversed_count, REVERSED: reversed_count}
    return {keyed: share for keyed, share in given.items() if share}


def _prompts(drafter: Drafter, share: int) -> int:
    samples = share * (CHAT_SAMPLES if drafter.model.can_chat else LIST_SAMPLES)
    return max(1, round(samples / SAMPLES_A_PROMPT))


def draft(
    drafter: Drafter,
    space: Space,
    keying: Keying | None,
    plans: Mapping[str, Mapping[str, int]],
    excluded: Sequence[str],
    near: float,
    advance: Advance,
) -> tuple[list[Entry], list[Dropped]]:
    """`plans` has each keying's share, by construct. A list falls short only where PATIENCE ran out."""
    planned = sum(_prompts(drafter, share) for plan in plans.values() for share in plan.values())
    prompts = itertools.count(1)

    def on_prompt() -> None:
        done = next(prompts)
        advance(done, max(done, planned) + 1)  # the last picks are still to come

    known, entries, dropped = Known(space, excluded), [], []
    for name, plan in plans.items():
        picked, others = _fill(drafter, Pool(space, keying, known, near), space.constructs[name], plan, on_prompt)
        known.add(DUPLICATE, [entry.text for entry in picked], [entry.vector for entry in picked])
        entries += picked
        dropped += others
    flag_redundant(entries, near)
    return entries, dropped


def _fill(
    drafter: Drafter, pool: Pool, construct: Construct, wanted: Mapping[str, int], on_prompt: Callable[[], object]
) -> tuple[list[Entry], list[Dropped]]:
    batches = {keyed: drafter.drafts(construct, keyed) for keyed in wanted}
    short = list(wanted)
    for _ in range(PATIENCE):
        for keyed in short:
            for _ in range(_prompts(drafter, wanted[keyed])):
                pool.add(next(batches[keyed]))
                on_prompt()
        picked, dropped = pool.pick(wanted)
        found = Counter(entry.keyed for entry in picked)
        if not (short := [keyed for keyed, share in wanted.items() if found[keyed] < share]):
            break
    return sorted(picked, key=lambda entry: (entry.keyed, -entry.fit, entry.text)), dropped


def raw(drafter: Drafter, construct: str, prefix: str, count: int, advance: Advance) -> list[Item]:
    """In the order drawn. What would drop a draft is only flagged."""
    items = []
    for text in drafter.from_prefix(prefix, count):
        flags = filter(None, [wording.fault(text), *wording.flags(text)])
        items.append(Item(construct, text, "", None, "", "; ".join(flags)))
        advance(len(items), count)
    return items
