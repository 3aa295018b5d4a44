"""With a count model of a few sentences and a bag of words for an embedder. The slow tests use the real models."""

import codecs
import csv
import itertools
import json
import random
import shutil
import subprocess
import sys

import nbformat
import openpyxl
import pytest
from nbclient import NotebookClient

from experiments import draft_items
from experiments.commands import main
from experiments.items import embedder, wording
from tests.experiments.items.test_method import bag_of_words
from tests.support import ROOT

HEADER = ["construct", "item", "keyed", "fit", "nearest_example", "flags"]


class BagOfWords:
    def __init__(self, name, device):
        self.digest = lambda: "none"

    def __call__(self, texts):
        return bag_of_words(texts)


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("items")
    parts = (["thank", "notice", "hurry", "value"], ["people", "friends", "others"], ["often", "today", "at home"])
    lines = [f"- I {' '.join(words)}.\n" for words in itertools.product(*parts)]
    (folder / "text.txt").write_text("".join(random.Random(0).choices(lines, k=400)))
    assert main(["train", "task=text", f"task.path={folder / 'text.txt'}", "model=ngram", f"out={folder / 'run'}"]) == 0
    return folder / "run"


@pytest.fixture
def items(lab, counts, monkeypatch):
    monkeypatch.setattr(embedder, "SentenceEmbedder", BagOfWords)
    monkeypatch.chdir(lab.folder)
    shutil.copy(ROOT / "examples" / "examples.csv", lab.folder)
    return lambda line, *more, status=0: lab.run("items", "--model", counts, *line.split(), *more, status=status)


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_a_sheet_gives_items_for_every_construct_and_keying(lab, items, counts):
    items("--examples examples.csv --count 3 --seed 1 --rejected dropped.csv")
    rows, settings = rows_of(lab.folder / "items.csv"), json.loads((lab.folder / "items.json").read_text())
    assert (lab.folder / "items.csv").read_bytes().startswith(codecs.BOM_UTF8 + ",".join(HEADER).encode())
    assert [row["construct"] for row in rows] == ["gratitude"] * 3 + ["patience"] * 3
    assert len({(row["construct"], row["keyed"]) for row in rows}) == 4
    assert len({row["item"] for row in rows}) == 6 and all("keying unchecked" in row["flags"] for row in rows)
    assert (settings["seed"], settings["temperature"], settings["top_p"]) == (1, 0.9, 0.95)
    assert len(rows_of(lab.folder / "dropped.csv")) == settings["considered"] - 6
    again, other = (draft_items(None, "examples.csv", count=3, seed=seed, model=counts).rejected for seed in (1, 2))
    assert [one.item for one in again] == [row["item"] for row in rows_of(lab.folder / "dropped.csv")]
    assert again != other


def test_a_shortfall_is_said(items):
    outcome = items("--count 2 --max-similarity 0.01 --definition", "thanks to friends")
    assert "found only 1 of 2 items" in outcome.err


def test_a_prefix_gives_raw_samples_with_no_ranking(lab, items):
    items("--count 4 --prefix", "Say: I thank")
    rows = rows_of(lab.folder / "items.csv")
    assert [(row["item"][:7], row["fit"]) for row in rows] == [("I thank", "")] * 4


def test_candidates_are_screened_and_a_formula_stays_text(lab, items):
    (lab.folder / "mine.txt").write_text("I thank my people.\nI say thank you often.\nI am.\nI like rain and snow.\n")
    (lab.folder / "used.txt").write_text("Thank my people\n")
    items("--candidates mine.txt --exclude used.txt --out a.xlsx --construct =1+1 --definition", "I say thank you")
    _, *rows = openpyxl.load_workbook(lab.folder / "a.xlsx").active
    assert [row[1].value for row in rows] == ["I say thank you often.", "I like rain and snow."]
    assert (rows[0][0].value, rows[0][0].data_type, rows[1][5].value) == ("=1+1", "s", "double-barrelled; low fit")


def test_an_output_is_replaced_only_with_force_and_an_input_never(lab, items):
    (lab.folder / "items.csv").write_text("mine")
    line = "--construct patience --examples examples.csv --count 1"
    assert "--force" in items(line, status=2).err
    assert "never replaced" in items(f"{line} --force --out examples.csv", status=2).err
    assert (lab.folder / "items.csv").read_text() == "mine"
    items(f"{line} --force")
    assert len(rows_of(lab.folder / "items.csv")) == 1


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--construct calm", "--examples FILE or --definition"),
        ("--construct calm --examples examples.csv", 'only "gratitude", "patience"'),
        ("--examples examples.csv --item-column wording", 'no column "wording"'),
        ("--examples examples.csv --count 0", "--count"),
        ("--examples examples.csv --out items.doc", ".csv or .xlsx"),
        ("--examples missing.csv", "does not exist"),
    ],
)
def test_mistakes_get_the_cause(lab, items, line, expected):
    assert expected in items(line, status=2).err
    assert [path.name for path in lab.folder.iterdir()] == ["examples.csv"]


def test_nothing_of_ours_on_this_path_needs_posix(tmp_path, counts):
    program = f"""
import os, signal, sys
import filelock, huggingface_hub, psutil, torch  # each has its own way on Windows
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios", "submitit", "lightning"]))
for module, names in ((signal, "SIGUSR1 SIGUSR2 SIGHUP SIGKILL"), (os, "fork sched_getaffinity killpg O_DIRECTORY")):
    for name in names.split():
        vars(module).pop(name, None)
from experiments.commands import main
sys.exit(main(["items", "--model", {str(counts)!r}, "--prefix", "I", "--out", {str(tmp_path / "a.xlsx")!r}]))
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)
    assert openpyxl.load_workbook(tmp_path / "a.xlsx").active.max_row == 11


@pytest.mark.slow
def test_the_documented_command_with_the_real_models(lab):
    sheet, out = ROOT / "examples" / "examples.csv", lab.folder / "items.csv"
    lab.run("items", "--construct", "gratitude", "--examples", sheet, "--count", 10, "--seed", 1, "--out", out)
    texts = [row["item"] for row in rows_of(out)]
    assert len(set(texts)) == 10 and not any(map(wording.fault, texts))
    assert sum("grat" in text or "thank" in text for text in texts) >= 5


@pytest.mark.slow
def test_the_notebook(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "items.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("count = 10", "count = 2")
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    header, *rows = openpyxl.load_workbook(tmp_path / "items.xlsx").active.values
    assert list(header) == HEADER and [row[0] for row in rows] == ["gratitude"] * 2
    assert "Saved as items.xlsx" in str(notebook.cells[-1].outputs)
