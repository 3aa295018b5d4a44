"""On a CPU, a stand-in for the graph tests all that surrounds it. The rest needs a GPU."""

import pytest

from experiments.training import replay
from tests.support import GPT, GRU, NETWORKS, PLUGINS, TINY, largest_difference, signal_at_step

ON_GPU = "accelerator=gpu workers=1 batch_size=500"


def pretend_to_record(monkeypatch, fail=False):
    """Like a graph, the stand-in takes no arguments: it sees only what is copied into the fixed buffers."""
    replays = []

    def record(step):
        for _ in range(replay.WARM_UP):
            step()
        if fail:
            raise RuntimeError("operation not permitted when stream is capturing")
        return lambda: replays.append(step())

    monkeypatch.setattr(replay, "can_record", lambda device: True)
    monkeypatch.setattr(replay, "record", record)
    return replays


@pytest.mark.parametrize("extra", ["", "seeds=2 pack=2", "precision=16-mixed protocol.clip=1"])
def test_the_warm_up_leaves_no_trace_even_on_resuming(lab, monkeypatch, extra):
    lab.train(f"{GPT} epochs=1 {extra}", out="eager")
    replays = pretend_to_record(monkeypatch)
    signal_at_step(monkeypatch, 4)
    lab.train(f"{GPT} epochs=1 {extra}", status=143)
    lab.train(f"{GPT} epochs=1 {extra}")
    assert len(replays) == 9
    assert lab.hashes() == lab.hashes("eager")


def test_padding_the_last_batch_changes_nothing(lab, monkeypatch):
    lab.train(f"{GRU} batch_size=4000", out="eager")
    pretend_to_record(monkeypatch)
    lab.train(f"{GRU} batch_size=4000")
    assert largest_difference(*lab.weights(), *lab.weights("eager")) < 1e-6


def test_a_failed_capture_says_so_and_trains_eagerly(lab, monkeypatch):
    lab.train(GPT, out="eager")
    pretend_to_record(monkeypatch, fail=True)
    assert lab.train(GPT).out.count("cannot be captured") == 1
    assert lab.hashes() == lab.hashes("eager")


@pytest.mark.gpu
@pytest.mark.parametrize("extra", ["precision=32-true", "precision=bf16-mixed", "precision=16-mixed", "seeds=3"])
@pytest.mark.parametrize("model", NETWORKS)
def test_replay_equals_the_eager_step(lab, monkeypatch, model, extra):
    line = f"{TINY[model]} {ON_GPU} protocol.clip=1 {extra}"
    assert "note:" not in lab.train(line).out
    monkeypatch.setattr(replay, "can_record", lambda device: False)
    lab.train(line, out="eager")
    for replayed, eager in zip(lab.weights(), lab.weights("eager"), strict=True):
        assert largest_difference(replayed, eager) < 1e-6


@pytest.mark.gpu
@pytest.mark.parametrize("model", NETWORKS)
def test_a_pack_repeats_and_resumes_bit_for_bit(lab, monkeypatch, model):
    line = f"model={model} n=7 seeds=4 {ON_GPU}"
    assert "note:" not in lab.train(line, out="unbroken").out
    signal_at_step(monkeypatch, 7)
    lab.train(line, status=143)
    lab.train(line)
    assert [record.provenance[-1]["pack"] for record in lab.records()] == [4] * 4
    assert lab.hashes() == lab.hashes("unbroken")


@pytest.mark.gpu
def test_a_step_that_waits_for_the_device_trains_eagerly(lab, monkeypatch):
    from experiments.training.pack import Pack

    forward = Pack.forward
    monkeypatch.setattr(Pack, "forward", lambda self, x, y: forward(self, x + int(x.min() * 0), y))
    assert "cannot be captured" in lab.train(f"model=moody {ON_GPU}", PLUGINS).out


@pytest.mark.gpu
def test_a_run_moves_from_a_gpu_to_a_cpu_and_back(lab):
    for epochs, accelerator in enumerate(["gpu", "cpu", "gpu"], 1):
        lab.train(f"{GPT} epochs={epochs} accelerator={accelerator}")
    (record,) = lab.records()
    assert [(entry["device"][:3], entry["step"]) for entry in record.provenance] == [
        ("cud", 0),
        ("cpu", 9),
        ("cud", 18),
    ]
