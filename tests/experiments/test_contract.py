"""What every model's YAML file promises."""

import pytest
import torch
from torch.nn import functional as F

from experiments import load_run
from experiments.config.plan import make_plan
from experiments.runs.checkpoint import weights_sha256
from experiments.spec.building import objective_of, task_of
from tests.support import NETWORKS, PUZZLES, TINY

pytestmark = pytest.mark.parametrize("name", NETWORKS)
SMALL = ["model.width=16", "size=12000", "n=3"]


def build(name, *words):
    cell = make_plan([f"model={name}", *words]).jobs[0].cell
    return cell, objective_of(cell, task_of(cell), seed=0).model.eval()


def test_it_is_causal(name):
    _, model = build(name, *SMALL)
    tokens = torch.randint(10, (4, 8), generator=torch.Generator().manual_seed(0))
    for position in range(8):
        changed = tokens.clone()
        changed[:, position] = (changed[:, position] + 1) % 10
        before, after = model(tokens), model(changed)
        assert torch.equal(before[:, :position], after[:, :position])
        assert not torch.equal(before[:, position], after[:, position])


@pytest.mark.sampled
@pytest.mark.parametrize(("size", "budget"), [("full", 400_000), ("half", 200_000), (123_456, 123_456)])
def test_it_meets_its_budget(name, size, budget):
    cell, model = build(name, f"size={size}")
    assert cell.params == sum(parameter.numel() for parameter in model.parameters())
    assert cell.params == pytest.approx(budget, rel=0.025)


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("last", [None, 1, 3])
def test_the_shortcuts_equal_the_long_way(name, last, rows):
    model = build(name, *SMALL)[1].double()
    tokens = torch.randint(10, (rows, 8), generator=torch.Generator().manual_seed(0))
    short, long = model(tokens, last=last), model.head(model.states(model.embed(tokens)))[:, -(last or 0) :]
    torch.testing.assert_close(short, long)
    gradients = (torch.autograd.grad(logits.sin().sum(), list(model.parameters())) for logits in (short, long))
    torch.testing.assert_close(*gradients)


@pytest.mark.sampled
def test_it_learns_to_repeat_the_token_before(name):
    model = build(name, *SMALL)[1].train()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    torch.manual_seed(0)
    for _ in range(100):
        tokens = torch.randint(10, (64, 4))
        optimizer.zero_grad()
        F.cross_entropy(model(tokens, last=1)[:, 0], tokens[:, -2]).backward()
        optimizer.step()
    tokens = torch.randint(10, (500, 4))
    assert (model.eval()(tokens)[:, -1].argmax(-1) == tokens[:, -2]).float().mean() > 0.95


@pytest.mark.sampled
@pytest.mark.parametrize("task", PUZZLES)
def test_it_trains_on_every_task_in_a_pack_and_loads(name, task, lab):
    lab.train(f"{TINY[name]} task={task} n=4 epochs=1 batch_size=2000 lr=0.01 protocol.warmup_steps=0 seeds=2 pack=2")
    record, folder = lab.records()[1], lab.runs()[1].path
    assert record.provenance[0]["pack"] == 2
    run = load_run(folder)
    assert (run.settings.model.name, run.settings.task.name, run.settings.seed, run.settings.epochs) == (
        name,
        task,
        1,
        1,
    )
    assert weights_sha256(run.task.objective(run.model).state_dict()) == record.results[0].weights_sha256
    checkpoint = torch.load(folder / "checkpoint.pt", weights_only=True)
    assert record.results[0].scores["train_loss"] < checkpoint["members"][0]["losses"][0]
    assert run.task.ask(run.model, run.task.samples(1, 0)[0]).truth
