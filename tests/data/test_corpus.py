import codecs
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data import read_text
from data.reading import ReadingNote
from data.text import corpus
from data.text.corpus import corpus_files, read_corpus
from tests.support import FIXTURES, ROOT

pytestmark = pytest.mark.filterwarnings("error::data.reading.ReadingNote")
TEXT = "The café sat on the mat.\nThe cat didn't.\n"


def test_importing_data_loads_no_library_for_text_or_sheets():
    code = "import data, sys; print({'tokenizers', 'huggingface_hub', 'ftfy', 'openpyxl', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.parametrize("saved", [codecs.BOM_UTF8 + TEXT.encode(), TEXT.replace("\n", "\r\n").encode("utf-16")])
def test_marks_and_line_ends_change_nothing(tmp_path, saved):
    (tmp_path / "text.txt").write_bytes(saved)
    assert read_corpus(tmp_path / "text.txt") == TEXT


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")) | st.sampled_from(["힣\n", "Ã©", "â€™"]))
def test_valid_utf_8_is_always_utf_8(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "any.txt"
    file.write_bytes(text.encode())
    assert read_text(file) == text


def test_arrows_after_a_mark_stay_arrows():
    assert read_text(FIXTURES / "text" / "arrows-bom.txt").startswith("▶I feel calm.\n")


@pytest.mark.parametrize(("name", "start"), [("fr-cp1252.txt", "L'été à Noël, où ça?"), ("one-bad-byte.txt", "The ba")])
def test_a_guessed_encoding_is_said(name, start):
    with pytest.warns(ReadingNote, match=f"{name} is not valid UTF-8, so it was read as Windows-1252"):
        assert read_text(FIXTURES / "text" / name).startswith(start)


def test_an_old_mac_s_file_is_read(tmp_path):
    (tmp_path / "text.txt").write_bytes(TEXT.replace("\n", "\r").encode("mac_roman"))
    with pytest.warns(ReadingNote, match="Mac Roman"):
        assert read_text(tmp_path / "text.txt") == TEXT


@pytest.mark.parametrize("saved", [b"\x89PNG\r\n\x1a\n\0\0", TEXT.encode("utf-16")[:-1], TEXT.encode("utf-32")])
def test_what_is_not_text_is_refused(tmp_path, saved):
    (tmp_path / "file").write_bytes(saved)
    with pytest.raises(ValueError, match="is binary"):
        read_text(tmp_path / "file")


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_folder_is_its_visible_files_in_order(tmp_path):
    write(tmp_path, {"b.txt": "three", "b/x.md": "two\n", "a.txt": "one", ".DS_Store": "\0", "d.txt": ""})
    assert read_corpus(tmp_path) == "one\ntwo\nthree"


def test_links_are_followed_and_each_target_counts_once(tmp_path):
    write(tmp_path, {"corpus/a.txt": "one", "shelf/b.txt": "two", "unlinked.txt": "never"})
    links = {"b": "../shelf", "c": "../shelf", "d.txt": "a.txt", "here": ".", "up": "..", "b/back": "../corpus"}
    for name, target in links.items():
        (tmp_path / "corpus" / name).symlink_to(target)
    assert read_corpus(tmp_path / "corpus") == "one\ntwo"
    (tmp_path / "corpus" / "itself").symlink_to("itself")
    with pytest.warns(ReadingNote, match="itself is a link to nothing"):
        assert read_corpus(tmp_path / "corpus") == "one\ntwo"


@pytest.mark.parametrize("whole", [True, False])
def test_the_limit_on_bytes_is_exact(tmp_path, whole):
    path = tmp_path if whole else tmp_path / "a.txt"
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(1000 * 10**6)
        assert corpus_files(path) == [tmp_path / "a.txt"]
        file.truncate(1000 * 10**6 + 1)
    with pytest.raises(ValueError, match="limit of 1,000 MB"):
        corpus_files(path)


def test_the_limit_on_files_is_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_FILES", 2)
    write(tmp_path, {"a": "one", "b/c": "two", ".hidden": ""})
    assert len(corpus_files(tmp_path)) == 2
    write(tmp_path, {"d": "three"})
    with pytest.raises(ValueError, match="more than 2 files"):
        corpus_files(tmp_path)
