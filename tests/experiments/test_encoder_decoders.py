"""What the models that read a prompt and then answer promise."""

import pytest
import torch

from experiments.config.plan import make_plan
from experiments.spec.building import objective_of, task_of
from tests.support import FEW, TINY, largest_difference

pytestmark = pytest.mark.parametrize("name", ["seq2seq", "bahdanau", "transformer"])
PROMPT, LENGTH = 5, 8  # of reverse at n=4
TOKENS = torch.randint(3, (3, LENGTH), generator=torch.Generator().manual_seed(0))


def build(name, size=20_000):
    cell = make_plan([f"model={name}", "task=reverse", "n=4", f"size={size}"]).jobs[0].cell
    return objective_of(cell, task_of(cell), seed=0).model.eval()


@pytest.mark.sampled
def test_it_meets_its_budget(name):
    assert sum(weight.numel() for weight in build(name, "full").parameters()) == pytest.approx(400_000, rel=0.025)


def test_each_token_changes_the_answer_from_there_on_and_nothing_before(name):
    model = build(name)
    for position in range(LENGTH):
        changed = TOKENS.clone()
        changed[:, position] = (changed[:, position] + 1) % 3
        differs = (model(TOKENS) != model(changed)).any(-1).any(0)
        assert differs.tolist() == [place >= max(position, PROMPT - 1) for place in range(LENGTH)]


@pytest.mark.sampled
@pytest.mark.parametrize("shared", [1, 3, PROMPT, PROMPT + 1])
@pytest.mark.parametrize("stride", [1, LENGTH])
def test_a_batch_decodes_in_steps_from_a_shared_start(name, shared, stride):
    model, tokens = build(name).double(), torch.cat([TOKENS[:1, :shared].expand(3, -1), TOKENS[:, shared:]], dim=1)
    first, state = model.step(tokens[:1, :shared])
    pieces = [first.expand(3, -1, -1)]
    for piece in tokens[:, shared:].split(stride, dim=1):
        logits, state = model.step(piece, state)
        pieces.append(logits)
    torch.testing.assert_close(torch.cat(pieces, dim=1), model.head(model.states(model.embed(tokens))))


@pytest.mark.parametrize("task", ["task=mqar", "task=group", "task=reverse task.min_n=2"])
def test_a_task_without_one_prompt_refuses_it_by_name(lab, name, task):
    message = lab.train(f"model={name} {task}", status=2).err
    assert f"model={name} " in message and task.split()[0] in message


@pytest.mark.slow
def test_a_pack_equals_lone_runs_which_answer_and_are_evaluated(lab, name):
    line = f"{TINY[name]} task=reverse n=6 epochs=1 seeds=2 {FEW}" + " model.dropout=0" * (name == "transformer")
    lab.train(f"{line} pack=2 precision=bf16-mixed", out="bf16")
    lab.train(f"{line} pack=2", out="packed")
    lab.train(line)
    for out in ("bf16", "packed"):
        assert [record.provenance[-1]["pack"] for record in lab.records(out)] == [2, 2]
    for packed, alone in zip(lab.weights("packed"), lab.weights(), strict=True):
        assert largest_difference(packed, alone) < 1e-4
    folder = lab.runs()[0].path
    # Bahdanau keeps two states and a key for 7 positions. The transformer keeps keys and values for 7 and 6.
    carried = {"seq2seq": 8, "bahdanau": 8 + 7 * (2 * 8 + 64), "transformer": (7 + 6) * 2 * 8}
    assert lab.records()[0].state_size == carried[name]
    assert "1 0 1 1 0 0" in lab.run("predict", folder, "0 0 1 1 0 1").out
    assert "tested at 2 of" in lab.run("evaluate", folder, "--n", "6,9", "--out", lab.folder / "lengths").out
