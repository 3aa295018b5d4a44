import pytest
import torch
from torch import nn

from experiments.config.plan import make_plan
from experiments.training import capacity, runner
from experiments.training.hardware import Hardware
from experiments.training.pack import OneHotLookup
from tests.support import GPT, GRU, NETWORKS, PLUGINS, TINY, largest_difference


def pack_sizes(lab, out="runs"):
    return [record.provenance[-1]["pack"] for record in lab.records(out)]


@pytest.mark.parametrize("model", NETWORKS)
def test_members_equal_lone_runs(lab, model):
    line = f"{TINY[model]} seeds=3 lr=0.003 batch_size=2048 protocol.shuffle=true protocol.clip=0.05"
    line += " model.dropout=0" * (model == "gpt")
    lab.train(f"{line} pack=3", out="packed")
    lab.train(line, out="alone")
    assert (pack_sizes(lab, "packed"), pack_sizes(lab, "alone")) == ([3] * 3, [1] * 3)
    for packed, alone in zip(lab.weights("packed"), lab.weights("alone"), strict=True):
        assert largest_difference(packed, alone) < 2e-5
    for packed, alone in zip(lab.records("packed"), lab.records("alone"), strict=True):
        assert packed.results[0].scores == pytest.approx(alone.results[0].scores, abs=1.1e-3)
    assert not list(lab.folder.rglob("pack-*"))


@pytest.mark.parametrize("precision", ["auto", "bf16-mixed"])
def test_a_pack_with_dropout_repeats(lab, precision):
    for out in "ab":
        lab.train(f"{GPT} epochs=1 seeds=2 pack=2 precision={precision}", out=out)
    assert pack_sizes(lab, "a") == [2, 2]
    assert lab.hashes("a") == lab.hashes("b")


def test_a_diverging_member_does_not_disturb_the_others(lab):
    line = "model=moody seeds=3 pack=3 protocol.clip=1"
    lab.train(f"{line} model.diverges_with_seed=1", PLUGINS, status=1)
    lab.train(line, PLUGINS, out="calm")
    assert [record.status for record in lab.records()] == ["finished", "diverged", "finished"]
    assert lab.hashes() == {key: value for key, value in lab.hashes("calm").items() if key[0] != 1}


def test_more_seeds_train_only_the_new_ones(lab):
    lab.train(f"{GRU} epochs=1 seeds=2 pack=8")
    before = lab.records()
    assert "3 to train" in lab.train(f"{GRU} epochs=1 seeds=5 pack=8").out
    assert lab.records()[:2] == before
    assert pack_sizes(lab) == [2, 2, 3, 3, 3]


def test_a_model_that_cannot_be_stacked_still_trains(lab):
    outcome = lab.train("model=torch_lstm model.hidden=8 epochs=1 seeds=2 pack=2", PLUGINS)
    assert outcome.out.count("cannot be stacked") == 1
    assert pack_sizes(lab) == [1, 1]


def test_an_automatic_pack_halves_when_memory_runs_out(lab, monkeypatch):
    def fit(order, *rest):
        if len(order.state.members) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real_fit(order, *rest)

    real_fit = runner.fit
    monkeypatch.setattr(runner, "fit", fit)
    monkeypatch.setattr(capacity, "widest_pack", lambda *_: 8)
    assert "ran out of memory" in lab.train(f"{GRU} epochs=1 seeds=5").out
    assert pack_sizes(lab) == [2, 2, 2, 2, 1]


def test_an_automatic_pack_fits_the_memory(monkeypatch):
    plan = make_plan([*GRU.split(), "seeds=20"])
    cell = plan.jobs[0].cell
    monkeypatch.setattr(capacity, "why_not_stacked", lambda *_: None)

    def width(device, precision, room):
        monkeypatch.setattr(Hardware, "memory", room * capacity.run_bytes(cell, 1) / capacity.AUTO_SHARE)
        return capacity.pack_width(cell, plan.options, Hardware(torch.device(device), precision), 20)[0]

    assert [width("cuda", "bf16-mixed", room) for room in (100, 16, 0.5)] == [20, 10, 1]
    assert width("cuda", "16-mixed", 100) == width("cpu", "32-true", 100) == 1


def test_the_one_hot_product_equals_a_look_up():
    torch.manual_seed(0)
    table, tokens = nn.Embedding(10, 4), torch.randint(10, (5, 6))
    with OneHotLookup(), torch.autocast("cpu"):
        product = table(tokens)
    assert "Embedding" not in product.grad_fn.name()
    assert torch.equal(product, table(tokens))
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), table.weight) for y in (product, table(tokens))))
