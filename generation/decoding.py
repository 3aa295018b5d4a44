"""The decoding loop: one prompt, many continuations."""

import codecs
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from generation.interfaces import Tokenizer
from generation.reading import Reading
from generation.rules import Rule, draw

STATE_BYTES = 6 * 10**8  # of a batch's keys and values


@dataclass(frozen=True)
class Sample:
    prompt: str  # of a chat, its last message
    text: str  # what is new, up to any stop string
    token_ids: list[int]  # all that were drawn, with those of a stop string or an end token
    logprob: float  # of those tokens under the model itself, whatever the rule
    stop: str | None = None  # the stop string that ended it; "" for an end token, None for the length


class Continuation:
    """One sample as it grows. A character may span tokens, and so may a stop string."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        ends: Collection[int],
        stops: Sequence[str],
        on_text: Callable[[str], object] | None,
        drops_space: bool = False,
    ) -> None:
        self.tokenizer, self.ends, self.stops, self.on_text = tokenizer, ends, stops, on_text
        self.drops_space = drops_space  # the one that some tokenizers put before a text
        self.tokens: list[int] = []
        self.logprob = 0.0
        self.stop: str | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""  # it may yet become a stop string
        self._hold = max(map(len, stops), default=1) - 1
        self._parts: list[str] = []

    def add(self, token: int, logprob: float, is_last: bool) -> None:
        self.tokens.append(token)
        self.logprob += logprob
        piece = self.tokenizer.pieces[token]
        if self.drops_space and piece:
            piece, self.drops_space = piece.removeprefix(b" "), False
        if token in self.ends:
            self.stop, is_last = "", True
        text = self._held + self._decoder.decode(piece, is_last)
        end = len(text) if is_last else max(0, len(text) - self._hold)
        if found := [(text.index(stop), stop) for stop in self.stops if stop in text]:
            end, self.stop = min(found)
        self._held = text[end:]
        self._parts.append(text[:end])
        if self.on_text and end:
            self.on_text(text[:end])

    def sample(self, prompt: str) -> Sample:
        return Sample(prompt, "".join(self._parts), self.tokens, self.logprob, self.stop)


def batches(samples: int, vocab_size: int, reading: Reading, prompt: int, new: int) -> Iterator[range]:
    """As many samples at once as keeps their logits and their states small."""
    if reading.context:
        bytes_a_token = max(1, reading.state_bytes() // max(1, prompt))
        by_state = min(2**13, STATE_BYTES // bytes_a_token) // min(reading.context, new)
    else:
        by_state = 2**18 // (prompt + new)
    size = max(1, min(1024, 2**21 // vocab_size, by_state))
    return (range(start, min(start + size, samples)) for start in range(0, samples, size))


def decode(
    reading: Reading, logits: Tensor, rows: Sequence[Continuation], seeds: Sequence[Sequence[int]], rule: Rule, new: int
) -> None:
    """Grows `rows` from a prompt's reading and logits (1, V). Each has a generator, so its batch does not matter."""
    alive = [(row, np.random.default_rng(seed)) for row, seed in zip(rows, seeds, strict=True)]
    for step in range(1, new + 1):
        uniforms = torch.tensor([rng.random() for _, rng in alive], dtype=torch.float64, device=logits.device)
        tokens = draw(rule(logits).expand(len(alive), -1), uniforms)[:, None]
        logprobs = logits.expand(len(alive), -1).gather(-1, tokens) - logits.logsumexp(-1, keepdim=True)
        for (row, _), token, logprob in zip(alive, tokens[:, 0].tolist(), logprobs[:, 0].tolist(), strict=True):
            row.add(token, logprob, step == new)
        going = [i for i, (row, _) in enumerate(alive) if row.stop is None]
        if not going or step == new:
            return
        if len(going) < len(alive):
            kept = torch.tensor(going, device=tokens.device)
            alive, tokens, reading = [alive[i] for i in going], tokens[kept], reading.select(kept)
        logits, reading = reading.extend(tokens)
        logits = logits[:, 0]
