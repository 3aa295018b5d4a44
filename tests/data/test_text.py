import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data import UNSCORED, Batches, Text, fit_tokenizer, load_tokenizer
from data.text import tokenizers
from data.text.subwords import LONGEST_FITTED_WORD
from tests.support import FIXTURES

SEEN = "The café sat on the mat.\nThe cat didn't, so it sat on the café.\n" * 5
FITTED = {kind: fit_tokenizer(kind, SEEN, 300) for kind in ("char", "word", "bpe")}


@pytest.mark.parametrize("kind", ["char", "bpe"])
@given(st.text() | st.sampled_from([" a  b\t\r\n", "<|start|><|endoftext|>", "猫 é \U0001f600"]))
def test_any_text_decodes_back(kind, text):
    tokens = FITTED[kind].encode(text)
    assert FITTED[kind].decode(tokens) == text
    assert FITTED[kind].start not in tokens


def test_an_unknown_word_has_a_token():
    assert FITTED["word"].decode(FITTED["word"].encode("The dog sat.")) == " The <unk> sat."


@pytest.mark.parametrize("kind", FITTED)
def test_neither_storing_nor_chunks_change_the_tokens(kind, monkeypatch):
    expected = FITTED[kind].encode(f"{SEEN} naïve").tolist()
    monkeypatch.setattr("data.text.base.CHUNK", 5)
    assert load_tokenizer(FITTED[kind].to_json()).encode(f"{SEEN} naïve").tolist() == expected


@pytest.fixture
def numbered(tmp_path):
    """A thousand different words, so that a token says where it is from. Training has seen none from 900 on."""
    words = [f"w{i:03}" for i in range(1000)]
    (tmp_path / "text.txt").write_text("".join(f"{word} " for word in words))
    return Text(
        8, str(tmp_path / "text.txt"), context_tests=5, stored={"tokenizer.json": tokenizers.Words(words).to_json()}
    )


def all_of(task, split, training=False):
    return [part[0, 0] for part in Batches(task, split, [0], task.splits[split], training=training).take(0, 0, 1)]


@pytest.mark.parametrize(("split", "first"), [("validation", 900), ("test", 950)])
def test_each_held_out_token_is_scored_once_and_sees_only_its_own_part(numbered, split, first):
    tokens, targets = all_of(numbered, split)
    assert sorted(targets[targets != UNSCORED] - 2) == list(range(first, first + 50))
    assert set(tokens.flatten().tolist()) <= {numbered.tokenizer.start, *range(first + 2, first + 52)}


def test_training_covers_its_part_and_no_more(numbered):
    tokens, targets = all_of(numbered, "train", training=True)
    assert torch.equal(tokens[:, 1:] + 1, targets[:, 1:])
    assert targets.max() - 2 < 900 and len(targets.unique()) > 900 - 8


def test_every_context_is_tested_on_the_same_tokens(numbered):
    batches = {length: all_of(numbered, f"test_n{length}") for length in (1, 2, 4, 8)}
    for length, (tokens, targets) in batches.items():
        assert torch.equal(tokens, batches[8][0][:, -length:]) and torch.equal(targets, batches[8][1])


def test_end_of_text_in_a_corpus_is_the_separator_in_every_part():
    file, stored = FIXTURES / "text" / "documents.txt", FIXTURES / "models" / "gpt2-control" / "tokenizer.json"
    task = Text(8, str(file), stored={"tokenizer.json": stored.read_text("utf-8")})
    tokens = torch.cat([part.tokens[1:] for part in task.parts.values()])
    assert int((tokens == task.tokenizer.end).sum()) == file.read_text().count("<|endoftext|>") > 100
    assert task.tokenizer.decode(tokens) == file.read_text().replace("<|endoftext|>", "")


def test_fitting_byte_pairs_sees_an_unbroken_line_as_short_words():
    """The library's time grows with the square of a word's length. No pair is learned across a cut."""
    line = ("b" + "a" * (LONGEST_FITTED_WORD - 2) + "c") * 50
    fitted = fit_tokenizer("bpe", line, 1000)
    assert not any(b"cb" in piece for piece in fitted.pieces)
    assert fitted.decode(fitted.encode(line)) == line and len(fitted.encode(line)) < len(line) / 10
