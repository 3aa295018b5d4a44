"""Tokens shorter than words, by the tokenizers library: byte pairs fitted here, or a published model's own."""

import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from data.text import chat
from data.text.base import BEFORE_SPACING, Kind, Tokenizer, chunks

END_OF_TEXT, FITTED_START = "<|endoftext|>", "<|start|>"
LONGEST_FITTED_WORD = 512  # bytes. Fitting takes a time that grows with the square of a word's length.
SPACE_MARK = "\u2581"  # how SentencePiece writes a space

# A published token may join a mark to a line end, or spaces to each other, but none spans these places.
_BETWEEN_WORDS = re.compile(r"(?<=\S) (?=\S)|(?<=\S\n)(?=\S)")
_NO_FIRST_SPACE: dict[str, dict[str, Any]] = {  # by the library's stages that can add one
    "Prepend": {"prepend": ""},
    "ByteLevel": {"add_prefix_space": False},
    "Metaspace": {"prepend_scheme": "never"},
}
# At byte level a printable byte is written as itself, and the others take the code points from 256 on.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_TO_BYTES = dict(enumerate(sorted({*range(256)} - _PRINTABLE), 256))


@dataclass(frozen=True)
class Conventions:
    """How a model uses its tokenizer: what the library's own file does not say."""

    kind: Kind
    size: int  # the model's vocabulary, which may be padded beyond the tokens
    start: int
    ends: list[int]
    opening: list[int] = field(default_factory=list)  # comes before every prompt
    chat_template: str | None = None
    roles: dict[str, str] = field(default_factory=dict)  # bos_token and the like, for the template


class BytePairs(Tokenizer):
    """`saved` is in the library's format. With no `conventions` it is GPT-2's, or one fitted here, which has no end."""

    def __init__(self, saved: str, conventions: Conventions | None = None) -> None:
        self._saved, self._inner = saved, _library_tokenizer(saved)
        ids, added = self._inner.get_vocab(), self._inner.get_added_tokens_decoder()
        self._implied = _implied_conventions(ids)
        own = conventions or self._implied
        if own is None:
            raise ValueError("it has no start token")
        self._conventions, self.kind, self.start, self.opening = own, own.kind, own.start, own.opening
        self.end, self.other_ends = next(iter(own.ends), None), own.ends[1:]
        self.chat_template = own.chat_template
        if self.kind != "bpe":
            self.special = [token.content for token in added.values() if token.special]

        spell, self.pieces = _speller(self._inner), [b""] * own.size
        for name, i in ids.items():
            if i not in added:
                self.pieces[i] = spell(name)
            elif not added[i].special:
                self.pieces[i] = name.encode()
        self.adds_space = self.decode(self._encode("a", False, False)).startswith(" ")

    @classmethod
    def fit(cls, text: str, size: int) -> "BytePairs":
        import tokenizers
        from tokenizers import models, pre_tokenizers, trainers

        inner, words = tokenizers.Tokenizer(models.BPE()), pre_tokenizers.ByteLevel(add_prefix_space=False)
        inner.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.FixedLength(LONGEST_FITTED_WORD)])
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=2,
            max_token_length=32,
            special_tokens=[FITTED_START],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        inner.train_from_iterator(chunks(text), trainer)
        inner.pre_tokenizer = words
        return cls(inner.to_str())

    def _chunks(self, text: str) -> Iterator[str]:
        start = reached = 0
        for chunk in chunks(text, BEFORE_SPACING if self.kind == "bpe" else _BETWEEN_WORDS):
            reached += len(chunk)
            end = self.clear_of_special(text, reached)
            yield text[start:end]
            start = end

    def _encode(self, chunk: str, special: bool, continuing: bool) -> list[int]:
        special = special and bool(self.special)
        if not (continuing and self.adds_space):
            return _ids(self._inner, chunk, special)
        # After a special token, some tokenizers add their space again.
        cut = min((chunk.index(name) for name in self.special if special and name in chunk), default=len(chunk))
        return _ids(self._without_first_space, chunk[:cut], special) + _ids(self._inner, chunk[cut:], special)

    @functools.cached_property
    def _without_first_space(self) -> Any:
        def switch_off(stage: dict[str, Any]) -> dict[str, Any]:
            return stage | _NO_FIRST_SPACE.get(stage.get("type", ""), {})

        return _library_tokenizer(json.dumps(json.loads(self._inner.to_str(), object_hook=switch_off)))

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """A conversation in the model's own template. The special tokens that a message spells stay text."""
        stretches = chat.render(self.chat_template or "", messages, self._conventions.roles, self.special)
        return [
            token
            for i, stretch in enumerate(stretches)
            for token in self.encode(stretch, special=i % 2 == 0, continuing=i > 0).tolist()
        ]

    def to_json(self) -> str:
        """In the library's own format, where that says everything."""
        if self._conventions == self._implied:
            return self._saved
        return json.dumps({"conventions": asdict(self._conventions), "tokenizer": self._saved})


def stages_of(inner: Any) -> str:
    """The library's description of what it does before and after it looks tokens up."""
    return f"{inner.normalizer} {inner.pre_tokenizer} {inner.decoder}"


def _ids(inner: Any, text: str, special: bool) -> list[int]:
    inner.encode_special_tokens = not special  # the library's words for "as text"
    return inner.encode(text, add_special_tokens=False).ids


def _library_tokenizer(saved: str) -> Any:
    import tokenizers  # only runs on text need it

    inner = tokenizers.Tokenizer.from_str(saved)
    inner.no_truncation()
    inner.no_padding()
    return inner


def _implied_conventions(ids: Mapping[str, int]) -> Conventions | None:
    size = max(ids.values()) + 1
    if END_OF_TEXT in ids:
        return Conventions("gpt2", size, ids[END_OF_TEXT], [ids[END_OF_TEXT]])
    return Conventions("bpe", size, ids[FITTED_START], []) if FITTED_START in ids else None


def _speller(inner: Any) -> Callable[[str], bytes]:
    """From a token's name to what it adds to a text. The library's own decoding cannot give a part of a character."""
    stages = stages_of(inner)
    if "ByteLevel" in stages:
        return _byte_level_piece
    if SPACE_MARK in stages:
        return _sentence_piece
    join = inner.decoder.decode if inner.decoder else " ".join
    return lambda name: join(["a", name]).removeprefix("a").encode()


def _byte_level_piece(name: str) -> bytes:
    try:
        return name.translate(_TO_BYTES).encode("latin-1")
    except UnicodeEncodeError:  # written into the vocabulary by hand
        return name.encode()


def _sentence_piece(name: str) -> bytes:
    byte = re.fullmatch(r"<0x([0-9A-F]{2})>", name)
    return bytes.fromhex(byte[1]) if byte else name.replace(SPACE_MARK, " ").encode()
