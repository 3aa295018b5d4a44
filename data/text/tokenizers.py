"""Text to token ids and back: by characters, by words, or by byte pairs."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from data.text import hub

Kind = Literal["char", "word", "bpe", "gpt2"]
GPT2 = "openai-community/gpt2"
END_OF_TEXT = "<|endoftext|>"
CHUNK = 2**17  # characters at a time
_CUT = re.compile(r"(?<=\S)[ \n]")  # no token spans the step from a visible character to a space


def _chunks(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        cut = _CUT.search(text, start + CHUNK, start + 8 * CHUNK)
        end = cut.start() if cut else start + 8 * CHUNK
        yield text[start:end]
        start = end


class Tokenizer:
    kind: Kind
    pieces: list[bytes]  # what each token stands for
    start: int  # comes before a text, and stands for nothing
    end: int | None = None  # ends a sample

    def _encode(self, chunk: str) -> Sequence[int] | np.ndarray:
        raise NotImplementedError

    def to_json(self) -> str:
        raise NotImplementedError

    def encode(self, text: str) -> np.ndarray:
        """Ids in the smallest type that holds them, with no start token."""
        dtype = np.int16 if len(self.pieces) < 2**15 else np.int32
        return np.concatenate([np.zeros(0, dtype), *(np.asarray(self._encode(part), dtype) for part in _chunks(text))])

    def decode(self, tokens: Iterable[int]) -> str:
        return b"".join(self.pieces[token] for token in tokens).decode(errors="replace")


class Characters(Tokenizer):
    """The 256 bytes, which cover ASCII, and a token for each other character that it knows."""

    kind = "char"
    start = 256

    def __init__(self, known: Sequence[str]) -> None:
        self.known = list(known)
        self.pieces = [*(bytes([byte]) for byte in range(256)), b"", *(char.encode() for char in known)]
        self._unknown = re.compile(f"[^\0-\x7f{''.join(known)}]+")
        self._ids = np.zeros(0x110000, np.int32)  # by code point
        self._ids[:0x80], self._ids[0xDC80:0xDD00] = range(0x80), range(0x80, 0x100)
        self._ids[[ord(char) for char in known]] = range(257, len(self.pieces))

    @classmethod
    def fit(cls, text: str, size: int) -> "Characters":
        counts: Counter[str] = Counter()
        for chunk in _chunks(text):
            counts.update("" if chunk.isascii() else re.sub("[\0-\x7f]+", "", chunk))
        return cls(sorted(char for char, _ in counts.most_common(max(0, size - 257))))

    def _encode(self, chunk: str) -> np.ndarray:
        if not chunk.isascii():  # an unknown character becomes its bytes, as the code points U+DC80 to U+DCFF
            chunk = self._unknown.sub(lambda found: found[0].encode().decode("ascii", "surrogateescape"), chunk)
        return self._ids[np.frombuffer(chunk.encode("utf-32-le", "surrogatepass"), np.uint32)]

    def to_json(self) -> str:
        return json.dumps({"kind": self.kind, "known": self.known})


class Words(Tokenizer):
    """Words, punctuation marks and line ends. Other spacing is lost, and so is any word that it does not know."""

    kind = "word"
    start, unknown = 0, 1
    pattern = re.compile(r"\w+(?:['\u2019]\w+)*|[^\w\s]|\n")

    def __init__(self, known: Sequence[str]) -> None:
        self._ids = {word: i for i, word in enumerate(known, 2)}
        spaced = (word if word in "\n.,;:!?)" else f" {word}" for word in known)
        self.pieces = [b"", b" <unk>", *(word.encode() for word in spaced)]

    @classmethod
    def fit(cls, text: str, size: int) -> "Words":
        counts = Counter(word for chunk in _chunks(text) for word in cls.pattern.findall(chunk))
        return cls([word for word, _ in counts.most_common(size - 2)])

    def _encode(self, chunk: str) -> list[int]:
        return [self._ids.get(word, self.unknown) for word in self.pattern.findall(chunk)]

    def to_json(self) -> str:
        return json.dumps({"kind": self.kind, "known": list(self._ids)})


class BytePairs(Tokenizer):
    """Byte-level pair encoding: GPT-2's, or one fitted here, which has a start token but no end."""

    def __init__(self, saved: str) -> None:
        import tokenizers  # only runs on text need it

        self._saved, self._inner = saved, tokenizers.Tokenizer.from_str(saved)
        self._inner.no_truncation()
        self._inner.no_padding()
        self._inner.encode_special_tokens = True  # text that spells one out stays text
        ids = self._inner.get_vocab()
        self.end = ids.get(END_OF_TEXT)
        self.kind, self.start = ("bpe", ids["<|start|>"]) if self.end is None else ("gpt2", self.end)
        # A printable byte is written as itself, and the others take the code points from 256 on.
        printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
        to_bytes = dict(enumerate(sorted({*range(256)} - printable), 256))
        added = self._inner.get_added_tokens_decoder()
        self.pieces = [b""] * (max(ids.values()) + 1)
        for name, i in ids.items():
            if i not in added:
                self.pieces[i] = name.translate(to_bytes).encode("latin-1")
            elif not added[i].special:
                self.pieces[i] = name.encode()

    @classmethod
    def fit(cls, text: str, size: int) -> "BytePairs":
        import tokenizers
        from tokenizers import models, pre_tokenizers, trainers

        inner = tokenizers.Tokenizer(models.BPE())
        inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=2,
            max_token_length=32,
            special_tokens=["<|start|>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        inner.train_from_iterator(_chunks(text), trainer)
        return cls(inner.to_str())

    def _encode(self, chunk: str) -> list[int]:
        return self._inner.encode(chunk, add_special_tokens=False).ids

    def to_json(self) -> str:
        return self._saved


def fit_tokenizer(kind: Kind, text: str, size: int) -> Tokenizer:
    """With at most `size` tokens, unless the bytes alone are more. GPT-2's is taken as it is."""
    if kind == "gpt2":
        try:
            return load_tokenizer(hub.fetch(GPT2, "tokenizer.json").read_text("utf-8"))
        except ValueError as error:
            raise ValueError(f"the gpt2 tokenizer comes from {GPT2}, but {error}.") from None
    if kind == "bpe":
        return BytePairs.fit(text, size)
    return Characters.fit(text, size) if kind == "char" else Words.fit(text, size)


def load_tokenizer(saved: str) -> Tokenizer:
    """From what `to_json` gave, or from GPT-2's tokenizer.json."""
    try:
        content = json.loads(saved)
        if "kind" in content:
            return {"char": Characters, "word": Words}[content["kind"]](content["known"])
        return BytePairs(saved)
    except Exception:  # the library raises plain Exceptions
        raise ValueError("its tokenizer.json is damaged, or is not of GPT-2's kind") from None
