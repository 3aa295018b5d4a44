import importlib
import inspect
from pathlib import Path

import pytest
import torch
import yaml

import conf


def _build(name, width=16, **settings):
    stored = yaml.safe_load((Path(conf.__file__).parent / "mixer" / f"{name}.yaml").read_text())
    module, _, attribute = stored.pop("_target_").rpartition(".")
    mixer = getattr(importlib.import_module(module), attribute)
    assert set(stored.pop("meta", {}).get("limits", ())) <= set(stored)
    defaults = inspect.signature(mixer).parameters
    assert stored == {key: defaults[key].default for key in stored}
    return mixer(width, **settings)


@pytest.fixture
def build():
    """A mixer by its YAML's name."""
    torch.manual_seed(0)
    return _build


@pytest.fixture
def lively(build):
    """The same with noise on every parameter, so that no gate is shut, and no gain is 1."""

    def made(name, width=16, **settings):
        mixer = build(name, width, **settings)
        for parameter in mixer.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        return mixer

    return made
