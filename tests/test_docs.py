import contextlib
import os
import re
import shlex
import shutil

import pytest

from experiments.commands import COMMANDS, main
from tests.support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("results/*/README.md"))]
TRAINERS = r"^(scripts/train|python train\.py) "
FLAG = r"--\w[\w-]*"
SMALLER = {
    "train": "model=gru size=20000 n=3 epochs=1 batch_size=1000 seeds=1 workers=1 accelerator=cpu",
    "scorecard": "dry_run=true",  # scripts/check-install trains a skill
    "generate": "--max-new-tokens 5",
    "items": "--count 1 --model HuggingFaceTB/SmolLM2-135M-Instruct",
}


@pytest.mark.slow
def test_the_readmes_commands_run_at_a_small_size(lab, monkeypatch):
    readme = (ROOT / "README.md").read_text("utf-8")
    shutil.copy(ROOT / "README.md", lab.folder)
    shutil.copytree(ROOT / "examples", lab.folder / "examples")
    monkeypatch.chdir(lab.folder)
    for line in "".join(re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)).splitlines():
        program, *words = shlex.split(re.sub(TRAINERS, "decoylab train ", line), comments=True)
        if program != "decoylab":
            assert program == "scripts/test" and os.access(ROOT / program, os.X_OK)
            continue
        assert lab.run(*words, *SMALLER.get(words[0], "").split() * ("model=ngram" not in words)).out
    assert all((lab.folder / name).exists() for name in ("report/report.md", "runs/reports/paper", "items.csv"))


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_names_every_command_and_flag(command, capfd):
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
    usage = capfd.readouterr().out.split("\n\n")[0]
    assert f"decoylab {command}" in usage and f"decoylab {command}" in manual
    assert set(re.findall(FLAG, usage)) <= set(re.findall(FLAG, manual))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
