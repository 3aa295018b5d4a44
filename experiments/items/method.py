"""The three ways to a list: drafting and screening, screening alone, and raw samples."""

import math
from collections import Counter
from collections.abc import Callable, Iterable

from experiments.items import wording
from experiments.items.drafting import SAMPLES_A_PROMPT, Drafter
from experiments.items.records import Candidate, Construct, Item
from experiments.items.screening import Screen

SAMPLES_AN_ITEM, MOST_SAMPLES_AN_ITEM = 25, 100

Advance = Callable[[int], object]  # is told of further samples


def shares(construct: Construct, count: int) -> dict[str, int]:
    """How many items each keying gets: as among the examples, and one at least if there are enough."""
    weights = dict(sorted(Counter(construct.examples.values()).items())) or {"": 1}
    given = dict.fromkeys(weights, 0)
    for _ in range(count):
        given[max(weights, key=lambda keyed: (not given[keyed], weights[keyed] / (given[keyed] + 0.5)))] += 1
    return {keyed: share for keyed, share in given.items() if share}


def _prompts(samples: int) -> int:
    return math.ceil(samples / SAMPLES_A_PROMPT)


def planned_samples(construct: Construct, count: int) -> int:
    return SAMPLES_A_PROMPT * sum(_prompts(SAMPLES_AN_ITEM * share) for share in shares(construct, count).values())


def draft(drafter: Drafter, sieve: Screen, construct: Construct, count: int, advance: Advance = int) -> list[Item]:
    """Fewer than `count` only where MOST_SAMPLES_AN_ITEM did not give enough."""
    items = []
    for keyed, share in shares(construct, count).items():
        batches, waiting = drafter.from_list(construct, keyed), []
        for prompts in range(1, _prompts(MOST_SAMPLES_AN_ITEM * share) + 1):
            waiting += next(batches)
            advance(SAMPLES_A_PROMPT)
            if prompts >= _prompts(SAMPLES_AN_ITEM * share):
                sieve.add(waiting)
                waiting = []
                if len(sieve.pool) >= share:
                    break
        items += sieve.pick(construct.name, share)
    return _by_fit(items)


def screen(sieve: Screen, candidates: Iterable[Candidate], count: int | None = None) -> list[Item]:
    """For each construct, `count` of the candidates that pass, or all."""
    sieve.add(candidates)
    return [item for name in sieve.constructs for item in _by_fit(sieve.pick(name, count))]


def raw(drafter: Drafter, construct: str, prefix: str, count: int, advance: Advance = int) -> list[Item]:
    """In the order drawn. What screening would drop is only flagged."""
    items = []
    for text in drafter.from_prefix(prefix, count):
        flags = filter(None, [wording.fault(text), *wording.flags(text)])
        items.append(Item(construct, text, "", None, "", "; ".join(flags)))
        advance(1)
    return items


def _by_fit(items: list[Item]) -> list[Item]:
    return sorted(items, key=lambda item: (-(item.fit or 0), item.item))
