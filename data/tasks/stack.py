"""Stack manipulation (Delétang et al., 2023): a stack, actions, and then what is left: 0 1 pop push0 : 0 0 ."""

import functools

import torch
from torch import Tensor

from data import floors, noise
from data.pool import TRAIN_SHARE, Pool
from data.symbolic import FramedTask
from data.task import UNSCORED, Batch, Draw

SYMBOLS = ["0", "1", "pop", "push0", "push1", ":", "."]
POP, PUSH, END = 2, 3, 6


def _heights(problem: Tensor) -> Tensor:
    """(N, n): of the stack after each symbol. Popping an empty stack does nothing."""
    walk = torch.where(problem == POP, -1, 1).cumsum(1)
    return walk - walk.cummin(1).values.clamp(max=0)


def _answers(problem: Tensor) -> Tensor:
    """(N, n) -> (N, n + 1): the stack from the top, its end, and then no targets."""
    n, heights = problem.shape[1], _heights(problem)
    stays = (problem != POP) & (heights == heights.flip(1).cummin(1).values.flip(1))
    depth = torch.where(stays, heights[:, -1:] - heights, n + 1)  # the others go to a spare column
    answers = problem.new_full((len(problem), n + 2), UNSCORED).scatter(1, depth, problem % PUSH)
    return answers.scatter(1, heights[:, -1:], END)[:, :-1]


class Stack(FramedTask):
    """n symbols: 1 to n - 1 bits from the bottom up, and then actions."""

    cue = ":"

    def __init__(
        self, n: int, validation: float = 0.0, examples: int | None = None, train_share: float = TRAIN_SHARE
    ) -> None:
        self.n, self.prompt_length = n, n + 1
        pool = Pool.uneven(self._problems, validation, examples, train_share)
        chance = 1 / (2 ** (n + 1) - 1)  # the stacks of up to n bits
        super().__init__(pool, SYMBOLS, max_length=2 * n + 1, tail=n + 1, chance=chance)

    @functools.cached_property
    def floor(self) -> float:
        """Bits are uniform, so the stacks of one height are equally common."""
        shares = _heights(self.pool.everything())[:, -1].bincount().double()
        return float((shares / shares.sum() * 0.5 ** torch.arange(len(shares)).double()).max())

    @functools.cached_property
    def target_floor(self) -> float:
        return floors.commonest_by_place(_answers(self.pool.everything()))

    def _problems(self, keys: Tensor) -> Tensor:
        rolls = noise.integers(keys, 6, self.n)
        is_bit = torch.arange(self.n, device=keys.device) <= noise.integers(noise.key(keys, 1), self.n - 1, 1)
        return torch.where(is_bit, rolls % 2, POP + rolls % 3)

    def examples(self, draw: Draw) -> Batch:
        problem = self.pool.take(draw)
        tokens, targets = self._answered(problem, _answers(problem))
        return Batch(tokens.masked_fill(tokens == UNSCORED, END), targets)

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        problem = tokens[:, : self.n, None]
        stack, tops = problem.new_full((len(problem), self.n + 1), END), []  # by height; an empty one shows its end
        for symbol, height in zip(problem.unbind(1), _heights(problem[..., 0])[..., None].unbind(1), strict=True):
            tops.append(torch.where(symbol == POP, stack.gather(1, height), symbol % PUSH))
            stack.scatter_(1, height, tops[-1])
        return "top of the stack", torch.stack(tops, dim=1)

    def solve(self, prompt: list[str]) -> list[str]:
        stack: list[str] = []
        acting = False
        for word in prompt:
            if word in (":", ".") or (acting and word.isdigit()):
                raise ValueError("a problem is a stack's bits from the bottom up, and then pop, push0 or push1")
            acting = not word.isdigit()
            if word != "pop":
                stack.append(word[-1])
            elif stack:
                stack.pop()
        return [*reversed(stack), "."]
