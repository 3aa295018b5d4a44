"""What every task's YAML file promises, from its batches to the commands. tests/data holds each to its own solver."""

import json

import pandas as pd
import pytest
import torch

from data import UNSCORED, Batches
from experiments import load_results
from experiments.analysis import diagnostics
from experiments.config.plan import make_plan
from experiments.spec.building import objective_of, task_of
from tests.data.puzzles import FILES, NAMES, puzzle, take
from tests.support import GPT, GRU, largest_difference, signal_at_step

every_task = pytest.mark.parametrize("name", FILES)
every_puzzle = pytest.mark.parametrize("name", NAMES)
LINES = [f"{['red', 'green', 'blue'][i % 3]} {i * 7919 % 1000},{'ab'[i % 2]}" for i in range(60)]


@pytest.fixture
def line(name, tmp_path):
    """Settings that make the task small, with a few steps in an epoch."""
    if name in NAMES:
        return f"task={name} n=5 task.examples=1200 batch_size=400 epochs=1 lr=0.01"
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *LINES]))
    return f"task={name} task.path={tmp_path / 'texts.csv'} task.tokenizer=char n=10 batch_size=16 epochs=1 lr=0.01"


def build(line):
    cell = make_plan(f"{GPT} {line}".split()).jobs[0].cell
    task = task_of(cell)
    return task, objective_of(cell, task, seed=0).double().eval()


@pytest.mark.sampled
@every_task
def test_its_batches_have_the_shapes_that_it_states(line):
    task, objective = build(line)
    for split in task.splits:
        tokens, targets = Batches(task, split, [0, 1], 2, training=split == "train").take(0, 0, 1)
        assert (tokens.shape, targets.shape) == ((1, 2, 2, task.max_length), (1, 2, 2, task.tail))
        assert tokens.dtype == targets.dtype == torch.long
        assert 0 <= tokens.min() <= tokens.max() < task.vocab_size
        total, count = objective(tokens[0, 0], targets[0, 0])["loss"]
        assert 0 < total / count < 10


@every_task
def test_no_score_depends_on_a_later_token(line):
    task, objective = build(line)
    torch.manual_seed(0)
    for parameter in objective.parameters():  # a head may start at zero
        torch.nn.init.normal_(parameter)
    tokens, targets = take(task, "test", 1)
    start, loss = task.max_length - task.tail, objective(tokens, targets)["loss"][0]
    for place in (targets[0] != UNSCORED).nonzero()[:, 0].tolist()[-1 if hasattr(task, "labels") else 0 :]:
        alone = torch.full_like(targets, UNSCORED)
        alone[:, place] = targets[:, place]
        later = torch.arange(task.max_length) > start + place
        assert objective((tokens + later) % task.vocab_size, alone)["loss"][0] == objective(tokens, alone)["loss"][0]
    assert objective((tokens + 1) % task.vocab_size, targets)["loss"][0] != loss


@every_puzzle
def test_each_target_follows_from_the_tokens_up_to_it(name):
    known = {}
    for words, targets in puzzle(f"{name} n=2").read("train", 2000):
        for at, target in targets.items():
            assert known.setdefault(tuple(words[: at + 1]), target) == target


@every_task
def test_decoding_step_by_step_gives_its_scores(line):
    task, objective = build(line)
    tokens, targets = take(task, "test", 100)
    state, steps = None, []
    for token in tokens.split(1, dim=1):
        logits, state = objective.model.step(token, state)
        steps.append(logits)
    logits = torch.cat(steps, dim=1)[:, -task.tail :]
    torch.testing.assert_close(logits, objective.model(tokens, last=task.tail))

    scores = objective(tokens, targets)
    torch.testing.assert_close(task.objective(objective.model, fast=False).double().eval()(tokens, targets), scores)
    if "digit_accuracy" in scores:
        right = logits.argmax(-1) == targets
        assert scores["digit_accuracy"] == (right.sum(), (targets != UNSCORED).sum())
        assert scores["accuracy"] == ((right | (targets == UNSCORED)).all(1).sum(), len(tokens))


@pytest.mark.slow
@every_task
def test_a_pack_and_bf16_agree_with_a_lone_run_and_a_resume_is_exact(lab, line, monkeypatch):
    lab.train(f"{GRU} {line} seed=1", out="alone")
    lab.train(f"{GRU} {line} seeds=2 pack=2", out="packed")
    assert lab.records("packed")[1].provenance[0]["pack"] == 2
    assert largest_difference(lab.weights("alone")[0], lab.weights("packed")[1]) < 1e-4

    halved = f"{GRU} {line} seed=1 precision=bf16-mixed"
    lab.train(halved, out="unbroken")
    losses = [lab.records(out)[0].results[0].scores["test_loss"] for out in ("alone", "unbroken")]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.01)

    signal_at_step(monkeypatch, 1)
    lab.train(halved, status=143)
    lab.train(halved)
    assert [entry["step"] for entry in lab.records()[0].provenance] == [0, 1]
    assert lab.hashes() == lab.hashes("unbroken")


@pytest.mark.slow
@every_puzzle
def test_the_commands_take_it(lab, name, line, monkeypatch):
    monkeypatch.setattr(diagnostics, "PROBE_PROBLEMS", 100)
    monkeypatch.setattr(diagnostics, "MAX_POSITIONS", 3)
    monkeypatch.setattr("experiments.reporting.drawing.rendered", lambda figure, name: {})  # test_explain draws
    runs, out = lab.folder / "runs", lab.folder / "out"
    has_length = getattr(puzzle(name).task, "has_length", True)
    line = f"{GRU} {line} task.train_share=0.8"
    if has_length:
        shown = lab.train(f"{line} task.min_n=4").out
    else:
        assert "one length" in lab.train(f"{line} task.min_n=4", status=2).err
        shown = lab.train(line).out
    (row,) = load_results(runs).to_dict("records")
    assert row["steps"] == 3
    assert f"{row['test_digit_accuracy']:.2%}" in shown.partition("per target")[2].splitlines()[0]
    assert 0 < row["floor"] <= row["target_floor"] + 1e-6

    task = task_of(lab.records()[0].cell)
    assert lab.run("predict", runs, *task.samples(1, 0)[0]).out.strip() in shown
    assert "Traceback" not in lab.run("predict", runs, "?", status=2).err

    lab.run("explain", runs, "--out", out)
    assert json.loads((out / "diagnosis.json").read_text())["probes"]["after training"]

    outcome = lab.run("evaluate", runs, "--n", "4,7", "--out", out, status=0 if has_length else 2)
    if has_length:
        found = pd.read_csv(out / "lengths.csv")
        assert found["test_digit_accuracy"][0] == pytest.approx(row["test_n4_digit_accuracy"], abs=0.002)
        assert found["floor"][1] == pytest.approx(puzzle(name).task.floor, rel=1e-4)
    else:
        assert "n has no effect" in outcome.err


@pytest.mark.parametrize("name", sorted(set(FILES) - set(NAMES)))
def test_or_say_what_to_use_for_a_text(lab, line):
    assert "every length already" in lab.train(f"{GRU} {line} task.min_n=4", status=2).err
    lab.train(f"{GRU} {line}")
    assert "Use decoylab" in lab.run("predict", lab.folder / "runs", "red", status=2).err
    assert "Try decoylab" in lab.run("explain", lab.folder / "runs", status=2).err
