import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from data import UNSCORED, Addition, Batches, noise


def problems(task, split="train", seed=0, epoch=0, batch_size=128, **options):
    """An epoch as lists of numbers, read back from the digits: a, the decoys, b and the sum."""
    batches = Batches(task, split, [seed], batch_size, **options)
    tokens, targets = (part.flatten(0, 2).tolist() for part in batches.take(epoch, 0, batches.steps))
    found = []
    for row, answer in zip(tokens, targets, strict=True):
        if answer != [UNSCORED] * 3:
            assert row[-2:] == answer[:2]
            text = "".join(map(str, row + answer[2:]))
            found.append([int(text[i : i + 2]) for i in range(0, 2 * task.n, 2)] + [int(text[-3:])])
    return found


def test_the_split_is_the_papers():
    train, test = ([100 * p[0] + p[-2] for p in problems(Addition(4), split, seed=5)] for split in ("train", "test"))
    assert (test[:3], train[:3]) == ([9927, 3245, 2303], [4717, 3455, 1827])
    assert len(test) == 1000
    assert sorted(train + test) == list(range(10_000))


@given(n=st.integers(2, 12), seed=st.integers(0, 2**32 - 1), batch_size=st.integers(1, 2000))
def test_every_problem_is_a_true_sum(n, seed, batch_size):
    found = problems(Addition(n), "test", seed, batch_size=batch_size)
    assert len(found) == 1000
    assert all(len(p) == n + 1 and p[0] + p[-2] == p[-1] for p in found)


def test_decoys_are_uniform_and_fresh():
    task = Addition(6)
    first, *others = (
        torch.tensor(problems(task, **changes))[:, 1:-2]
        for changes in ({}, {"epoch": 1}, {"seed": 1}, {"training": True})
    )
    counts = first.flatten().bincount(minlength=100)
    assert len(counts) == 100
    assert ((counts - 360) ** 2 / 360).sum() < 149  # chi-squared, 99 degrees of freedom, p = 0.001
    for other in (*others, first.roll(1, 0), first.roll(1, 1)):
        assert (first == other).float().mean() == pytest.approx(0.01, abs=0.003)


def test_one_seed_gives_the_same_problems_in_any_order_and_batch_size():
    plain = problems(Addition(5), training=True)
    shuffled = problems(Addition(5), training=True, batch_size=256, shuffle=True)
    assert plain != shuffled
    assert sorted(plain) == sorted(shuffled)


def test_a_batch_does_not_depend_on_what_is_taken_with_it():
    together = Batches(Addition(5), "train", [3, 4], 64, training=True, shuffle=True).take(2, 0, 10)
    alone = Batches(Addition(5), "train", [4], 64, training=True, shuffle=True).take(2, 7, 8)
    assert torch.equal(together.tokens[7, 1], alone.tokens[0, 0])


def test_replayed_decoys_are_four_batches_in_training_and_fresh_in_testing():
    task = Addition(7, "replayed")
    batches = Batches(task, "train", [0], 256, training=True, shuffle=True)
    first, second = (batches.take(epoch, 0, 36).tokens[:, 0] for epoch in (0, 1))
    assert torch.equal(first[:, :, 2:12], second[:, :, 2:12])
    assert not torch.equal(first[:, :, :2], second[:, :, :2])
    assert first[:, :, 2:12].unique_consecutive(dim=0, return_counts=True)[1].tolist() == [10, 10, 10, 6]
    assert problems(task, "test") == problems(Addition(7), "test")


def test_the_hash_is_splitmix64():
    assert int(noise.scramble(torch.tensor(0))) % 2**64 == 0xE220A8397B1DCDAF  # its published first output


class Adder(nn.Module):
    """Adds by looking at its input, and gets the tens digit wrong when a is even."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))

    def embed(self, tokens):
        return tokens

    def states(self, tokens):
        a, b = 10 * tokens[:, 0] + tokens[:, 1], 10 * tokens[:, 4] + tokens[:, 5]
        answer = torch.stack([(a + b) // 100, ((a + b) // 10 + (a % 2 == 0)) % 10, (a + b) % 10], 1)
        return torch.cat([tokens[:, :5], answer], 1)[:, : tokens.shape[1]]

    def head(self, states):
        return F.one_hot(states, 10).float()

    def forward(self, tokens, last=None):
        return self.head(self.states(tokens))[:, -(last or 0) :]


@pytest.mark.parametrize("fast", [True, False])
def test_teacher_forcing_and_greedy_decoding_count_the_same_problems(fast):
    task = Addition(3)
    tokens, targets = (part.flatten(0, 2) for part in Batches(task, "test", [0], 300).take(0, 0, 4))
    scores = task.objective(Adder(), fast).eval()(tokens, targets)
    odd = sum(problem[0] % 2 for problem in problems(task, "test"))
    assert [int(value) for value in scores["accuracy"]] == [odd, 1000]
    assert [int(value) for value in scores["digit_accuracy"]] == [2000 + odd, 3000]


def test_asking():
    assert str(Addition(3).ask(Adder(), ["63", "7", "21"])) == "63 + 21 (decoys 7) = 84  (right)"
    assert str(Addition(3).ask(Adder(), ["62", "7", "21"])).endswith("= 93  (wrong: 83)")


def test_a_split_by_problems_shares_every_pair_and_no_problem():
    task = Addition(6, digits=1, split="problems", validation=0.1, examples=30_000)
    rows = {}
    for split, size in task.splits.items():
        batch = Batches(task, split, [0], size, training=split == "train").take(0, 0, 1)
        tokens, targets = (part[0, 0] for part in batch)
        assert torch.equal(tokens[:, 0] + tokens[:, 5], 10 * targets[:, 0] + targets[:, 1])
        rows[split] = set(map(tuple, tokens.tolist()))
    assert len({(row[0], row[5]) for row in rows["train"]}) == 100
    assert not rows["train"] & (rows["test"] | rows["validation"])
