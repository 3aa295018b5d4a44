"""Mixes of lengths, and testing at another length."""

import copy

import pytest
import torch

from data import UNSCORED, Batches, MixedLengths, Parity, Recall, TestedLonger
from mingpt import GPT
from tests.data.puzzles import NAMES, puzzle, read, take


@pytest.mark.parametrize("name", [name for name in NAMES if name != "modular_addition"])
def test_a_mix_of_lengths(name):
    cases = {n: puzzle(name if n == 7 else f"{name} n={n}") for n in (2, 7)}
    mix = MixedLengths({n: case.task for n, case in cases.items()})
    short, long = cases[2].task, cases[7].task
    batch, alone = take(mix, "test", 400), take(short, "test", 400)
    is_short = (batch.tokens[:, : short.max_length] == alone.tokens).all(1)
    is_short &= (batch.tokens[:, short.max_length :] == 0).all(1)
    assert is_short.float().mean() == pytest.approx(0.5, abs=0.1)
    for (words, targets), own in zip(read(batch, long.symbols), is_short, strict=True):
        case = cases[2 if own else 7]
        assert case.solve(words[: case.task.max_length])[1] == targets
    assert take(mix, "train", 1).tokens.shape == (1, long.max_length)  # one length gets no row
    assert take(mix, "test_n2", 5).tokens.shape == (5, short.max_length)

    assert (mix.prompt_length, mix.floor) == (None, pytest.approx((short.floor + long.floor) / 2))
    model = GPT(mix.vocab_size, mix.max_length, layers=1, width=8).eval()
    for task, words in zip((short, long), mix.samples(2, 0), strict=True):
        assert mix.ask(model, words) == task.ask(model, words)


def test_a_task_of_one_length_is_refused():
    task = puzzle("modular_addition").task
    with pytest.raises(ValueError, match="one length"):
        MixedLengths({2: task, 3: task})


def test_a_mix_weighs_its_floors_by_their_targets():
    mix = MixedLengths({n: puzzle(f"mqar n={n}").task for n in (2, 7)})
    assert mix.target_floor == pytest.approx(2 / 9)  # one right in each problem


def test_greedy_decoding_agrees_with_teacher_forcing_under_a_mask():
    torch.manual_seed(0)
    mix = MixedLengths({n: Recall(n, keys=8, values=2) for n in (2, 3)})
    model = GPT(mix.vocab_size, mix.max_length, layers=1, width=8)
    model.lm_head.weight.data[2:] = 0
    model.lm_head.weight.data[1] = -model.lm_head.weight.data[0]  # so that it always answers with a value
    batch = take(mix, "test", 500)
    fast, plain = (mix.objective(model, fast).eval()(*batch)["accuracy"][0] for fast in (True, False))
    assert fast == plain > 0


def test_training_stays_short_when_testing_is_long():
    short, long = (puzzle(f"group group=z2 n={n} examples=50000").task for n in (16, 64))
    task = TestedLonger(MixedLengths({7: puzzle("group group=z2").task, 16: short}), long)
    assert (task.max_length, task.tail, task.prompt_length) == (65, 16, None)
    assert (task.chance, task.floor, task.target_floor) == (long.chance, long.floor, long.target_floor)
    assert (task.splits["train"], task.evaluated["train"]) == (50_000, 10_000)
    lengths = {split: take(task, split, 4).tokens.shape[1] for split in task.splits}
    assert lengths == {"train": 17, "validation": 65, "test": 65, "test_n7": 8, "test_n16": 17}
    assert torch.equal(take(task, "test").tokens, take(long, "test").tokens)
    assert task.samples(2, 0) == long.samples(2, 0)


class Thorough(Parity):
    """With every optional part of a task."""

    def __init__(self, n):
        super().__init__(n, 0.1)
        self.evaluated, self.stored, self.notes = dict.fromkeys(self.splits, n), {"a.txt": "a"}, ["a note"]

    def summarise(self, split, means):
        return {**means, "from": f"{split} {self.max_length}"}

    def whole(self, split):
        return take(self, split)


class Bare:
    vocab_size, max_length, tail, chance = 2, 4, 1, 0.5

    def __init__(self):
        self.splits = {"train": 9, "test": 1}


def test_every_optional_part_is_passed_on():
    mix = MixedLengths({n: Thorough(n) for n in (4, 5)})
    task = copy.deepcopy(TestedLonger(mix, Thorough(9)))
    assert (task.stored, task.notes) == (mix.stored, mix.notes) == ({"a.txt": "a"}, ["a note"])
    sizes = {split: Batches(task, split, [0], 100).size for split in task.splits}
    assert sizes == {"train": 5, "validation": 9, "test": 9, "test_n4": 4, "test_n5": 5}
    sources = [task.summarise(split, {})["from"] for split in task.splits]
    assert sources == ["train 5", "validation 9", "test 9", "test 4", "test 5"]
    assert (task.whole("train").targets != UNSCORED).tolist() == [[False, True]] * 5 + [[True, False]] * 4


def test_and_none_is_made_up():
    for task in (MixedLengths({4: Bare()}), TestedLonger(Bare(), Bare())):
        parts = ("summarise", "evaluated", "stored", "whole", "notes", "floor", "target_floor")
        assert not [part for part in parts if hasattr(task, part)]
