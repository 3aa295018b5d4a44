"""A run is opened with the code that trained it, or not at all."""

import shutil

import pandas as pd
import pytest
import torch

from experiments import UserError, load_run
from experiments.analysis import diagnostics
from tests.support import FEW

FILES = {
    "mixer/scaled.yaml": "_target_: scaled_mixer.Scaled",
    "scaled_consts.py": "SCALE = 1.0\n",
    "scaled_mixer.py": """
from scaled_consts import SCALE
from torch import nn

class Scaled(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)

    def forward(self, x):
        return SCALE * super().forward(x.cumsum(1))
""",
    "task/first.yaml": "_target_: first_task.First\nexamples: null",
    "first_task.py": """
from data import Batch, Parity

class First(Parity):
    def __init__(self, n, examples=None):
        super().__init__(n, examples=examples)

    def examples(self, draw):
        bits = self.pool.take(draw)
        return Batch(bits, bits[:, :1])
""",
}
LINE = f"model=scaled model.width=8 model.mlp=8 model.layers=1 task=first n=6 epochs=1 {FEW} batch_size=500"
EDITS = {"scaled_consts.py": ("1.0", "-9.0"), "first_task.py": ("bits[:, :1]", "1 - bits[:, :1]")}
COMMANDS = {"predict": "1 0 1 1 0 0", "evaluate": "--n 6 --out out", "explain": "--out out"}


@pytest.fixture
def trained(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    monkeypatch.setattr(diagnostics, "MAX_POSITIONS", 2)
    monkeypatch.setattr("experiments.reporting.drawing.rendered", lambda figure, name: {})
    for name, text in FILES.items():
        (lab.folder / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.folder / "mine" / name).write_text(text)
    lab.train(f"{LINE} plugins=mine")
    return lab


def outputs(lab, *flags):
    shutil.rmtree("out", ignore_errors=True)
    said = [lab.run(command, "runs", *words.split(), *flags).out for command, words in COMMANDS.items()]
    return said, pd.read_csv("out/lengths.csv")["test_loss"].item(), (lab.folder / "out/diagnosis.json").read_text()


def refusals(lab, *flags):
    shutil.rmtree("out", ignore_errors=True)
    told = [lab.run(command, "runs", *words.split(), *flags, status=2).err for command, words in COMMANDS.items()]
    assert not (lab.folder / "out").exists()
    return told


def edit(path):
    path.write_text(path.read_text().replace(*EDITS[path.name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", EDITS)
def test_edited_code_is_refused_and_the_runs_own_copy_needs_trust(trained, name):
    before, tokens = outputs(trained), torch.tensor([[1, 0, 1]])
    logits = load_run("runs").model(tokens)
    edit(trained.folder / "mine" / name)
    trained.train(f"{LINE} plugins=mine", out="later")  # so this process has imported the edited code

    assert all("edited after training" in told and "--trust-code" in told for told in refusals(trained))
    with pytest.raises(UserError, match="trust_code=True"):
        load_run("runs")
    assert outputs(trained, "--trust-code") == before
    assert torch.equal(load_run("runs", trust_code=True).model(tokens), logits)

    edit(next(trained.folder.glob(f"runs/*/*/*/{name}")))
    assert all("edited after training" in told for told in refusals(trained, "--trust-code"))


@pytest.mark.slow
def test_a_moved_folder_is_named_with_plugins(trained):
    before = outputs(trained)
    shutil.move("mine", "moved")
    assert all(str(trained.folder / "mine") in told and "--plugins" in told for told in refusals(trained))
    assert outputs(trained, "--plugins", "moved") == outputs(trained, "--trust-code") == before

    edit(trained.folder / "moved" / "scaled_consts.py")
    assert all("edited after training" in told for told in refusals(trained, "--plugins", "moved"))
