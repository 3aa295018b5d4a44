"""The user's own cells, on their way through `classify`."""

import csv
import datetime

import openpyxl
import pytest

from experiments.commands import main
from tests.data.test_sheets import saved
from tests.support import FIXTURES

SHEETS = FIXTURES / "sheets"


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    (folder / "text.txt").write_text("Text: The fox.\nLabel: -1\n\nText: A lamp.\nLabel: 1\n\n" * 50)
    assert main(["train", "task=text", f"task.path={folder / 'text.txt'}", "model=ngram", f"out={folder / 'run'}"]) == 0
    return folder / "run"


@pytest.fixture
def classify(lab, counts):
    def run(sheet, out, labels="1,-1", status=0):
        words = ["--model", counts, sheet, "--labels", labels, "--out", lab.folder / out]
        return lab.run("classify", *words, status=status)

    return run


def cells(path):
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["new.csv", "new.xlsx", "signed-labels.csv"])
def test_the_sheets_own_columns_come_back_unchanged(lab, classify, name):
    before = cells(SHEETS / name)
    assert f"read {len(before) - 1} rows" in classify(SHEETS / name, name).out
    after = cells(lab.folder / name)
    assert [row[:-3] for row in after] == before
    assert {str(row[-3]) for row in after[1:]} <= {"1", "-1"}


def test_numbers_and_dates_survive_a_change_of_format(lab, classify):
    classify(SHEETS / "new.csv", "a.xlsx")
    assert cells(lab.folder / "a.xlsx")[1][:4] == ["007", "First line.\nSecond “line”.", -0.5, "a  b"]
    classify(SHEETS / "new.xlsx", "a.csv")
    assert cells(lab.folder / "a.csv")[1][:4] == ["1", "some text here", "-2.5", "2024-03-01"]
    classify(lab.folder / "a.csv", "b.xlsx")
    date = openpyxl.load_workbook(lab.folder / "b.xlsx").active["D2"]
    assert (date.value, date.number_format) == (datetime.datetime(2024, 3, 1), "yyyy-mm-dd")


def test_signs_stay_and_nothing_becomes_a_formula(lab, classify):
    own = ["+", "- a point", "@ann hello", "+44 20 7946", " spaced ", "=1+1", "@SUM(A1)", "-2+cmd|' /C calc'!A0"]
    classify(saved(lab.folder / "in.csv", [["text"], *([text] for text in own)]), "a.csv", labels="=a,-b")
    _, *rows = cells(lab.folder / "a.csv")
    assert [row[0] for row in rows] == own[:5] + [f"'{text}" for text in own[5:]]
    assert {row[1] for row in rows} <= {"'=a", "'-b"}


def test_no_row_or_column_is_lost(lab, classify):
    table = [["id", "text", "predicted"], ["1", "A lamp.", "mine"], ["2", "", "too"]]
    outcome = classify(saved(lab.folder / "in.csv", table), "a.csv")
    header, first, second = cells(lab.folder / "a.csv")
    assert header[:4] == ["id", "text", "predicted_earlier", "predicted"] and '"predicted_earlier"' in outcome.out
    assert (first[:3], second) == (table[1], [*table[2], "", "", ""]) and "no text to label in row 3" in outcome.err


def test_a_cell_too_long_for_a_workbook_is_not_cut(lab, classify):
    sheet = saved(lab.folder / "in.csv", [["text", "note"], ["A lamp.", "x" * 32_767], ["A fox.", "x" * 32_768]])
    assert "32,767 characters in row 3," in classify(sheet, "a.xlsx", status=2).err
