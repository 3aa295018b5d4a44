"""Which rows and columns a labelled sheet gives, and what is said of them."""

import csv

import pytest

from data import Classify, Column, read_sheet
from data.sheets import columns, rows
from tests.data.test_sheets import saved
from tests.support import FIXTURES

SHEETS = FIXTURES / "sheets"
TEXTS = [(f"The fox found lamp {i}.", ["good", "bad"][i % 2]) for i in range(12)]
COLUMNS = {"text": Column(("text", "review", "comment", "item"), "--text"), "label": Column(("label",), "--label")}


def read(path, **settings):
    """The texts with their labels, in the sheet's order; and the notes."""
    task = Classify(200, path=str(path), tokenizer="char", **settings)
    examples = sorted(example for part in task.parts.values() for example in part)
    return [example[1:] for example in examples], " ".join(task.notes)


def written(tmp_path, text, name="a.csv"):
    (tmp_path / name).write_text(text, "utf-8")
    return tmp_path / name


def test_the_column_headed_text_is_the_text_whatever_it_looks_like(tmp_path):
    assert [text for text, _ in read(SHEETS / "text-ignored.csv")[0]] == [f"这个产品我给{i}分" for i in range(12)]
    table = [("note", "text", "label"), *((text, f"A{i}", label) for i, (text, label) in enumerate(TEXTS))]
    assert read(saved(tmp_path / "a.csv", table))[0][0] == ("A0", "good")


def test_a_named_column_beats_a_header(tmp_path):
    table = [("text", "label"), *((label, text) for text, label in TEXTS)]
    assert read(saved(tmp_path / "a.csv", table), text_column="label", label_column=1)[0] == TEXTS
    with pytest.raises(ValueError, match='1 "text" cannot be both text and label'):
        read(tmp_path / "a.csv", text_column=1, label_column="text")


def test_a_guess_is_said_and_rivals_are_listed(tmp_path):
    table = [("when", "body", "label"), *(("2024-01-01 10:00", "这个产品" + text[-3:], label) for text, label in TEXTS)]
    assert 'guessed that column 2 "body" is text; task.text_column' in read(saved(tmp_path / "a.csv", table))[1]
    table = [("comment", "review", "label"), *(("none at all", *row) for row in TEXTS)]
    found, notes = read(saved(tmp_path / "a.csv", table))
    assert found == TEXTS and 'of 2 "review", 1 "comment", took 2 "review"' in notes
    with pytest.raises(ValueError, match='could be meant: 1 "title", 2 "body"'):
        read(saved(tmp_path / "a.csv", [("title", "body", "label"), *table[1:]]))


def test_a_header_of_codes_is_a_header():
    found, notes = read(SHEETS / "coded-header.csv", text_column=2, label_column=1)
    assert len(found) == 16 and {label for _, label in found} == {"good", "bad"}
    assert "took row 1 as the header" in notes


@pytest.mark.parametrize("header", [[], [("0", "1")], [("文本", "标签")], [("What they wrote", "Our verdict")]])
def test_no_entry_is_taken_for_a_header_nor_a_header_for_an_entry(tmp_path, header):
    table = [("Great", "good"), *TEXTS]
    assert read(saved(tmp_path / "a.csv", header + table), text_column=1, label_column=2)[0] == table


def test_stray_quotation_marks_merge_no_rows(tmp_path):
    found, notes = read(SHEETS / "stray-quotes.tsv")
    assert len(found) == 16 and "read 16 rows" in notes
    assert (found[2][0], found[6][0]) == ('"The fox lost a lamp.', 'The heron caught a pike of 30"')
    with pytest.raises(ValueError, match="row 4: a quotation mark takes in the rows below"):
        read(written(tmp_path, (SHEETS / "stray-quotes.tsv").read_text().replace("\t", ",")))


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_cell_of_several_lines_is_one_cell_and_that_is_said(tmp_path, separator):
    table = [("text", "label"), ("Well, well\nwell.", "good"), *TEXTS]
    found, notes = read(saved(tmp_path / "a.csv", table, separator))
    assert found == [("Well, well well.", "good"), *TEXTS] and "several lines into one cell in row 2" in notes


@pytest.mark.parametrize("header", ["", "v1,v2\n", "text,label\n"])
def test_a_comma_splits_no_text_in_silence(tmp_path, header):
    lines = [f"{text},{label}\n" for text, label in [*TEXTS, ("Well, well.", "good")]]
    with pytest.raises(ValueError, match=r"more cells than .* in row 1[34]\."):
        read(written(tmp_path, header + "".join(lines)), text_column=1, label_column=2)


def test_skipped_rows_are_named(tmp_path):
    table = [["Reviews"], [], ("text", "label"), *TEXTS[:6], ("text", "label"), *TEXTS[6:]]
    found, notes = read(saved(tmp_path / "a.xlsx", table))
    assert found == TEXTS and "skipped row 1, above" in notes and "skipped row 10, where the header" in notes


def test_a_line_that_is_a_known_header_loses_no_lines_above_it(tmp_path):
    lines = ["one", "two", "three", "comment", "five"]
    assert list(read_sheet(written(tmp_path, "\n".join(lines), "a.txt"), COLUMNS).column("text").values()) == lines


def test_spellings_of_a_number_are_one_class(tmp_path):
    found, notes = read(SHEETS / "labels-1-and-1.0.csv")
    assert [float(label) for _, label in found] == [1, 1, 2, 2] * 3 and len({label for _, label in found}) == 2
    assert 'counted "1" as "1.0"' in notes
    codes = ["1.1", "1.10", "7", "007"]
    table = [("text", "label"), *((text, codes[i % 4]) for i, (text, _) in enumerate(TEXTS))]
    assert read(saved(tmp_path / "a.csv", table))[0] == table[1:]


def test_a_very_long_text_is_read(tmp_path):
    csv.field_size_limit(131_072)  # as Python starts
    long = "word, " * 22_500
    sheet = read_sheet(written(tmp_path, f'text,label\n"{long}",good\n'), COLUMNS)
    assert sheet.column("text") == {2: long.strip()}


@pytest.mark.parametrize("limit", [50, pytest.param(200_000, marks=pytest.mark.slow)])
def test_the_limit_of_rows_holds_exactly(tmp_path, monkeypatch, limit):
    if limit != rows.MAX_ROWS:
        monkeypatch.setattr(rows, "MAX_ROWS", limit)
        monkeypatch.setattr(columns, "MAX_ROWS", limit)
    text = "A title\ntext,label\n" + "some text,good\n" * limit
    assert len(read_sheet(written(tmp_path, text), COLUMNS).rows) == limit
    with pytest.raises(ValueError, match=f"more rows than the limit of {limit:,}"):
        read_sheet(written(tmp_path, text + "more,bad\n"), COLUMNS)


def test_the_limits_of_columns_and_bytes_hold_exactly(tmp_path):
    path = saved(tmp_path / "a.csv", [["text", *range(199)], ["some text", *range(199)]])
    assert read_sheet(path, COLUMNS, path.stat().st_size).width == 200
    with pytest.raises(ValueError, match="larger than the limit"):
        read_sheet(path, COLUMNS, path.stat().st_size - 1)
    with pytest.raises(ValueError, match="more than 200 columns"):
        read_sheet(saved(path, [["text", *range(200)], ["some text"]]), COLUMNS)


def test_a_clean_sheet_splits_as_in_the_first_release():
    parts = Classify(16, 0.1, path=str(SHEETS / "signed-labels.csv"), tokenizer="char").parts
    assert {name: [example.row for example in part] for name, part in parts.items()} == {
        "train": [6, 15, 16, 9, 17, 13, 8, 7, 5, 2, 11],
        "validation": [4, 3],
        "test": [14, 12, 10],
    }
