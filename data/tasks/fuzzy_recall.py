"""Fuzzy recall (Poli et al., 2024): keys and values of several tokens, with no separators: 3 1 9 5 8 12 3 1 9"""

import functools
import itertools
from collections import Counter, defaultdict

import torch
from torch import Tensor

from data import floors, noise
from data.pool import TRAIN_SHARE, Pool, fixed_keys
from data.symbolic import FramedTask, numerals
from data.task import UNSCORED, Batch, Draw

PAD = "."
FLOOR_PAIRS = 30_000  # that the floor's guesser is tried on


def _first_uses(keys: Tensor, base: int) -> Tensor:
    """(N, n, motif) -> (N, n): the first pair that has each pair's key."""
    codes = (keys * base ** torch.arange(keys.shape[2], device=keys.device)).sum(-1)
    ascending, order = codes.sort(stable=True)
    return order.gather(1, torch.searchsorted(ascending, codes))


class FuzzyRecall(FramedTask):
    """n pairs, padded on the left. A key's first use fixes its value, and the last pair repeats an earlier one.

    Training takes every next token as a target. Scores count only the values of keys that were seen before.

    motif: the most tokens in a key or a value. Held-out keys always have that many.
    vocabulary: the lower half is for keys, and the last token for padding.
    """

    def __init__(
        self,
        n: int,
        vocabulary: int = 16,
        motif: int = 3,
        validation: float = 0.0,
        examples: int | None = None,
        train_share: float = TRAIN_SHARE,
    ) -> None:
        self.n, self.motif, self.pad, self.first_value = n, motif, vocabulary - 1, (vocabulary - 1) // 2
        if motif > self.first_value:
            raise ValueError(f"task.motif={motif} needs a task.vocabulary of {2 * motif + 1} or more")
        tested = functools.partial(self._problems, full_keys=True)
        pool = Pool.uneven(self._problems, validation, examples, train_share, tested)
        length, values = 2 * motif * n - 1, self.pad - self.first_value
        pairs = pool.rows["test"].long()
        chance = float(((1 / values) ** self._recalled(pairs).sum((1, 2)).double()).mean())
        super().__init__(pool, [*numerals(self.pad), PAD], length, tail=length, chance=chance)

    def _motifs(self, seeds: Tensor, low: int, high: int, full: bool) -> Tensor:
        """(N, n, motif): different tokens from `low` to `high` - 1, and then padding."""
        own = noise.key(seeds[:, None], torch.arange(self.n, device=seeds.device)).flatten()
        tokens = low + noise.without_replacement(own, high - low, self.motif)
        if not full:
            unused = torch.arange(self.motif, device=seeds.device) > noise.integers(noise.key(own, 1), self.motif, 1)
            tokens = tokens.masked_fill(unused, self.pad)
        return tokens.view(len(seeds), self.n, self.motif)

    def _problems(self, seeds: Tensor, full_keys: bool = False) -> Tensor:
        """(N, n, 2 motif): each key beside its value."""
        keys = self._motifs(noise.key(seeds, 1), 0, self.first_value, full_keys)
        values = self._motifs(noise.key(seeds, 2), self.first_value, self.pad, full=False)
        keys[:, -1:] = keys.take_along_dim(noise.integers(seeds, self.n - 1, 1)[..., None], 1)
        return torch.cat([keys, values.take_along_dim(_first_uses(keys, self.pad + 1)[..., None], 1)], dim=-1)

    def _recalled(self, pairs: Tensor) -> Tensor:
        """Which tokens of `pairs` are the value of a key that was seen before."""
        repeated = _first_uses(pairs[..., : self.motif], self.pad + 1) < torch.arange(self.n, device=pairs.device)
        return repeated[..., None] & (pairs >= self.first_value) & (pairs != self.pad)

    def examples(self, draw: Draw) -> Batch:
        pairs = self.pool.take(draw)
        scored = pairs != self.pad if draw.training else self._recalled(pairs)
        order = (pairs != self.pad).flatten(1).long().argsort(stable=True)  # padding first
        tokens, targets = (part.flatten(1).gather(1, order) for part in (pairs, pairs.where(scored, UNSCORED)))
        return Batch(tokens[:, :-1], targets[:, 1:])

    @functools.cached_property
    def _without_keys(self) -> tuple[float, float]:
        """Continue a value as the earlier values most often did."""
        pairs = self._problems(fixed_keys(min(floors.TRIALS, FLOOR_PAIRS // self.n)), full_keys=True)
        outcomes = []
        for values, scored in zip(pairs.tolist(), self._recalled(pairs).tolist(), strict=True):
            followers: defaultdict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
            right = []
            for pair, own in zip(values, scored, strict=True):
                for i in range(self.motif, 2 * self.motif - pair.count(self.pad)):
                    seen = followers[tuple(pair[self.motif : i])]
                    if own[i]:
                        right.append(seen.most_common(1)[0][0] == pair[i])
                    seen[pair[i]] += 1
            outcomes.append(right)
        return sum(map(all, outcomes)) / len(outcomes), sum(map(sum, outcomes)) / sum(map(len, outcomes))

    @property
    def floor(self) -> float:
        return max(self.chance, self._without_keys[0])

    @property
    def target_floor(self) -> float:
        return self._without_keys[1]

    def _runs(self, words: list[str]) -> list[list[str]]:
        """Keys and values in turn."""
        return [list(run) for _, run in itertools.groupby(words, lambda word: int(word) < self.first_value)]

    def _unframed(self, words: list[str]) -> list[str]:
        return [word for word in words if word != PAD]

    def _before(self, problem: list[str], truth: list[str]) -> list[str]:
        pairs = len(self._runs(problem)) // 2 + 1
        return [PAD] * (2 * self.motif * pairs - len(problem) - len(truth))

    def solve(self, prompt: list[str]) -> list[str]:
        """The value of the last key."""
        runs = self._runs(prompt)
        keys, values = runs[:-1:2], runs[1::2]
        if len(runs) % 2 == 0 or int(runs[0][0]) >= self.first_value or runs[-1] not in keys:
            raise ValueError(
                f"a problem is keys, of numbers below {self.first_value}, each with a value of higher ones, "
                "and then one of those keys"
            )
        return values[keys.index(runs[-1])]

    def samples(self, count: int, seed: int) -> list[list[str]]:
        return [self._up_to_last_key(row) for row in self._test_inputs(count, seed)]

    def _up_to_last_key(self, words: list[str]) -> list[str]:
        words = self._unframed(words)
        while int(words[-1]) >= self.first_value:
            words.pop()
        return words

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        problems = (self._up_to_last_key([self.symbols[token] for token in row]) for row in tokens.tolist())
        return "start of the last value", tokens.new_tensor([[int(self.solve(words)[0])] for words in problems])
