"""Modular arithmetic (Delétang et al., 2023): 1 + 2 * 4 = 4, or with brackets ( ( 1 + 2 ) * 4 ) = 2, modulo 5."""

import torch
from torch import Tensor

from data import floors, noise
from data.pool import TRAIN_SHARE, Pool
from data.symbolic import FramedTask, numerals
from data.task import Batch, Draw

SIGNS = "+-*()"
PLUS, MINUS, TIMES, OPEN, CLOSE = range(5)  # their tokens follow the numbers'
MALFORMED = "a problem is an expression of numbers, +, -, * and brackets"


def _flat_value(words: list[str], modulus: int) -> int:
    """Of an expression without brackets."""
    terms, factor, wants_number = [], 1, True
    for word in words:
        if wants_number and word == "-":
            factor = -factor
        elif wants_number != word.isdigit():
            raise ValueError(MALFORMED)
        elif wants_number:
            factor, wants_number = factor * int(word), False
        else:
            wants_number = True
            if word != "*":
                terms.append(factor)
                factor = 1 if word == "+" else -1
    if wants_number:
        raise ValueError(MALFORMED)
    return (sum(terms) + factor) % modulus


class Arithmetic(FramedTask):
    """An expression of n symbols, in which * binds first. Without brackets, an even n gives n - 1."""

    cue = "="

    def __init__(
        self,
        n: int,
        modulus: int = 5,
        brackets: bool = False,
        validation: float = 0.0,
        examples: int | None = None,
        train_share: float = TRAIN_SHARE,
    ) -> None:
        self.modulus, self.brackets, self.length = modulus, brackets, n if brackets or n % 2 else n - 1
        if brackets:
            pool = Pool.uneven(self._bracketed, validation, examples, train_share)
        else:
            possible = modulus * (3 * modulus) ** (self.length // 2)
            pool = Pool.even(self._flat, possible, validation, examples, train_share)
        symbols = [*numerals(modulus), *(SIGNS if brackets else SIGNS[:OPEN]), self.cue]
        super().__init__(pool, symbols, self.length + 1, tail=1, chance=1 / modulus)
        self.prompt_length = self.max_length
        self.floor = self.target_floor = floors.commonest_answer(pool.everything()[:, -1:])

    def _flat(self, keys: Tensor) -> Tensor:
        """(N, length + 1): an expression, and its value."""
        tokens = noise.integers(keys, self.modulus, self.length)
        tokens[:, 1::2] = self.modulus + noise.integers(noise.key(keys, 1), 3, self.length // 2)
        return torch.cat([tokens, self._values_so_far(tokens)[:, -1:]], dim=1)

    def _values_so_far(self, tokens: Tensor) -> Tensor:
        """Of an expression without brackets, after each of its numbers."""
        total, term = torch.zeros_like(tokens[:, 0]), tokens[:, 0]
        values = [term]
        for sign, number in zip(tokens[:, 1::2].T - self.modulus, tokens[:, 2::2].T, strict=True):
            total = total + term.where(sign != TIMES, 0)
            term = torch.where(sign == TIMES, term * number, number.where(sign == PLUS, -number)) % self.modulus
            values.append((total + term) % self.modulus)
        return torch.stack(values, dim=1)

    def _bracketed(self, keys: Tensor) -> Tensor:
        """The same. An expression of 1 to 4 symbols is x, -x, (x) or (-x), and a longer one is (left sign right)."""
        modulus, spare = self.modulus, self.length  # rows with nothing to write put it in a spare last column
        rolls = noise.integers(keys, 2**62, self.length + 1)
        tokens, signs = rolls % modulus, rolls // modulus % 3
        spans = torch.zeros_like(tokens)  # the length of the expression that starts at each position
        rights = torch.full_like(tokens, spare)  # where its right part starts
        spans[:, 0] = self.length
        for at in range(self.length - 1):
            span, here = spans[:, at, None].clone(), slice(at, at + 1)
            has_sign = span > 4
            left = torch.where(has_sign, 1 + rolls[:, here] // (3 * modulus) % (span - 4).clamp(min=1), span // 2)
            right = torch.where(has_sign, at + left + 2, spare)
            tokens[:, here] = torch.where(span > 1, modulus + torch.where(span == 2, MINUS, OPEN), tokens[:, here])
            tokens.scatter_(1, torch.where(span > 2, at + span - 1, spare), modulus + CLOSE)
            tokens.scatter_(1, torch.where(has_sign, right - 1, spare), modulus + signs[:, here])
            spans[:, at + 1, None] += left
            spans.scatter_(1, right, span - left - 3)
            rights[:, here] = right

        values = tokens.clone()  # of the expression that starts at each position
        for at in reversed(range(self.length - 1)):
            span, sign = spans[:, at], signs[:, at]
            a, b = values[:, at + 1], values.gather(1, rights[:, at, None])[:, 0]
            joined = torch.where(sign == TIMES, a * b, a + b.where(sign == PLUS, -b))
            value = torch.where(span > 4, joined, a.where(span != 2, -a))
            values[:, at] = torch.where(span > 1, value % modulus, values[:, at])
        return torch.cat([tokens[:, :-1], values[:, :1]], dim=1)

    def examples(self, draw: Draw) -> Batch:
        rows = self.pool.take(draw)
        return self._answered(rows[:, :-1], rows[:, -1:])

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        if self.brackets:
            opened, closed = ((tokens[..., None] == self.modulus + bracket).cumsum(1) for bracket in (OPEN, CLOSE))
            return "number of open brackets", opened - closed
        return "value so far", self._values_so_far(tokens[:, :-1]).repeat_interleave(2, dim=1)[..., None]

    def solve(self, prompt: list[str]) -> list[str]:
        open_brackets: list[list[str]] = [[]]
        for word in prompt:
            if word == "(":
                open_brackets.append([])
            elif word == ")" and len(open_brackets) > 1:
                inner = open_brackets.pop()
                open_brackets[-1].append(str(_flat_value(inner, self.modulus)))
            elif word in (")", self.cue):
                raise ValueError(MALFORMED)
            else:
                open_brackets[-1].append(word)
        if len(open_brackets) > 1:
            raise ValueError(MALFORMED)
        return [str(_flat_value(open_brackets[0], self.modulus))]
