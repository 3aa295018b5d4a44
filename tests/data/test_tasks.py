"""Every task against a solver that reads the problem as text."""

import re

import pytest
import torch

from data import UNSCORED, Addition, Batches, MixedLengths, Parity, Recall, SelectiveCopy
from mingpt import GPT


def read(task, split, symbols=None, **options):
    """Each example as its symbols, and its targets by the position that predicts them."""
    symbols = symbols or task.symbols
    batches = Batches(task, split, [0], task.splits[split], **options)
    for tokens, targets in zip(*(part[0, 0].tolist() for part in batches.take(0, 0, 1)), strict=True):
        start = len(tokens) - len(targets)
        yield [symbols[t] for t in tokens], {i: symbols[t] for i, t in enumerate(targets, start) if t != UNSCORED}


def solve_parity(words):
    return "".join(words), {len(words) - 1: str(words.count("1") % 2)}


def solve_copy(words):
    cue = words.index(":")
    digits = [word for word in words[:cue] if word != "."]
    assert words[cue + 1 :] == digits[:-1]
    return tuple(digits), dict(enumerate(digits, cue))


def solve_recall(words):
    table, answers = {}, {}
    for i in range(0, len(words), 2):
        if words[i] in table:
            answers[i] = table[words[i]]
            assert words[i + 1 : i + 2] in ([answers[i]], [])
        else:
            table[words[i]] = words[i + 1]
    assert len(answers) == len(table)
    return frozenset(table.items()), answers


def addition_solver(digits, identity=tuple):
    def solve(words):
        prompt = words[:-digits]
        numbers = re.findall(r"\+?\d" * digits, "".join(prompt))
        operands = [number for number in numbers if "+" in number] or [numbers[0], numbers[-1]]
        a, b = (int(number.replace("+", "")) for number in operands)
        answer = str(a + b).zfill(digits + 1)
        assert "".join(words[-digits:]) == answer[:-1]
        return identity((a, b)), dict(enumerate(answer, len(prompt) - 1))

    return solve


CASES = {
    "parity 2": (lambda **v: Parity(2, **v), solve_parity),
    "parity 9": (lambda **v: Parity(9, **v), solve_parity),
    "parity 70": (lambda **v: Parity(70, **v), solve_parity),
    "copy": (lambda **v: SelectiveCopy(6, **v), solve_copy),
    "recall": (lambda **v: Recall(5, **v), solve_recall),
    "small recall": (lambda **v: Recall(2, keys=3, values=4, **v), solve_recall),
    "equals": (lambda **v: Addition(4, equals=True, **v), addition_solver(2)),
    "marked": (lambda **v: Addition(5, operands="marked", equals=True, digits=3, **v), addition_solver(3)),
    "one digit": (lambda **v: Addition(2, operands="marked", digits=1, **v), addition_solver(1)),
    "unordered": (lambda **v: Addition(3, split="unordered", **v), addition_solver(2, frozenset)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_targets_are_right_and_the_splits_share_no_problem(case):
    make, solve = CASES[case]
    task, held = make(validation=0.1), {}
    for split in ("train", "validation", "test"):
        for words, targets in read(task, split):
            problem, answers = solve(words)
            assert (len(words), targets) == (task.max_length, answers)
            assert held.setdefault(problem, split) == split
    assert set(held.values()) == {"train", "validation", "test"}
    assert list(read(task, "test")) == list(read(make(), "test"))  # validation comes out of training alone

    model = GPT(task.vocab_size, task.max_length, layers=1, width=8).eval()
    _, targets = next(read(task, "test"))
    truth = task.ask(model, task.samples(1, 0)[0]).truth.replace(" ", "")
    assert "".join(targets.values()).lstrip("0").startswith(truth.lstrip("0"))


def test_marked_operands_sit_anywhere():
    places = {
        tuple(i // 2 for i, word in enumerate(words) if "+" in word)[::2]
        for words, _ in read(Addition(5, operands="marked"), "test")
    }
    assert places == {(i, j) for j in range(5) for i in range(j)}


@pytest.mark.parametrize("task", [Addition(3, digits=1), Parity(12), SelectiveCopy(3, digits=2), Recall(2, values=3)])
def test_chance_is_about_what_the_commonest_answer_scores(task):
    answers = [tuple(targets.values()) for split in task.splits for _, targets in read(task, split)]
    assert max(map(answers.count, set(answers))) / len(answers) == pytest.approx(task.chance, rel=0.1)


@pytest.mark.parametrize(
    ("kind", "solve"), [(Parity, solve_parity), (Recall, solve_recall), (Addition, addition_solver(2))]
)
def test_a_mix_of_lengths(kind, solve):
    tasks = {n: kind(n) for n in (3, 4, 6)}
    mix, lengths = MixedLengths(tasks), []
    for words, targets in read(mix, "test", tasks[6].symbols):
        lengths.append(max(targets) + 1)
        assert solve(words[: lengths[-1]])[1] == targets
    for task in tasks.values():
        assert lengths.count(task.max_length) / len(lengths) == pytest.approx(1 / 3, abs=0.05)
    assert all(len(words) == tasks[4].max_length for words, _ in read(mix, "test_n4", tasks[4].symbols))


def test_greedy_decoding_agrees_with_teacher_forcing_under_a_mask():
    torch.manual_seed(0)
    mix = MixedLengths({n: Recall(n, keys=8, values=2) for n in (2, 3)})
    model = GPT(mix.vocab_size, mix.max_length, layers=1, width=8)
    model.lm_head.weight.data[2:] = 0
    model.lm_head.weight.data[1] = -model.lm_head.weight.data[0]  # so that it always answers with a value
    batch = [part[0, 0] for part in Batches(mix, "test", [0], 500).take(0, 0, 1)]
    fast, plain = (mix.objective(model, fast).eval()(*batch)["accuracy"][0] for fast in (True, False))
    assert fast == plain > 0


def test_what_the_diagnostics_read():
    task = Addition(3, operands="marked")
    tokens = torch.tensor([[0, 7, 16, 13, 14, 18, 1, 1], [14, 15, 9, 9, 15, 14, 0, 9], [11, 19, 12, 11, 0, 0, 0, 4]])
    assert task.probe_targets(tokens)[1].tolist() == [[6, 3], [4, 5], [1, 9]]
    assert task.error_groups(tokens)[1].tolist() == [2, 0, 1]
