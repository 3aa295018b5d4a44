"""Raw candidates from a language model: after a list of examples, or after the user's own prefix."""

import itertools
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from experiments.items.records import Candidate, Construct
from generation.model import LanguageModel
from generation.rules import Rule

SAMPLES_A_PROMPT = 32  # they share the prompt's computation
EXAMPLES_A_PROMPT = 5
ENDS = (".", "!", "?", "\n")
# As long as an item may be. A tokenizer's count for it is where sampling gives up.
_LONGEST = "I usually remember to tell the people around me how much their patience and their company have meant to me."


@dataclass(frozen=True)
class Drafter:
    model: LanguageModel
    rule: Rule
    seed: int

    def from_list(self, construct: Construct, keyed: str) -> Iterator[list[Candidate]]:
        """Without end, one prompt's samples at a time. Other constructs and keyings do not change them."""
        rng = np.random.default_rng([self.seed, zlib.crc32(f"{construct.name.casefold()} {keyed}".encode())])
        examples = sorted(text for text, own in construct.examples.items() if own == keyed)
        while True:
            # Leaving one out varies the subsets of a small set too.
            size = min(EXAMPLES_A_PROMPT, len(examples) - (len(examples) > 3))
            shown = [examples[i] for i in rng.permutation(len(examples))[:size]]
            opening = "I" if not shown or re.match(r"I\b", shown[0]) else ""
            prompt = list_prompt(construct, shown, opening)
            drawn = self._continued(prompt, opening, SAMPLES_A_PROMPT, int(rng.integers(2**31)), ENDS)
            yield [Candidate(text, construct.name, keyed, surprise) for text, surprise in drawn]

    def from_prefix(self, prefix: str, count: int) -> Iterator[str]:
        """The sentence that the prefix leaves unfinished, or the next one."""
        prefix = prefix.rstrip(" ")  # a token begins with its space
        opening = re.split(r"[.!?:][\"']?(?:\s+|$)|\n", prefix)[-1]
        ends = ENDS if opening else ENDS[:-1]  # a new sentence may follow a line break
        return (text for text, _ in self._continued(prefix, opening, count, self.seed, ends))

    def _continued(
        self, prompt: str, opening: str, count: int, seed: int, ends: tuple[str, ...]
    ) -> Iterator[tuple[str, float]]:
        longest = len(self.model.encode(_LONGEST)) * 9 // 8
        for sample in self.model.sample(prompt, self.rule, longest, count, seed, ends):
            line = f"{opening}{sample.text}{sample.stop or ''}".strip().partition("\n")[0]
            yield " ".join(line.split()), -sample.logprob / len(sample.token_ids)


def list_prompt(construct: Construct, examples: list[str], opening: str) -> str:
    about = f" that measure {construct.name}" if construct.name else ""
    definition = [f"{construct.name or 'Definition'}: {construct.definition}"] if construct.definition else []
    lines = (f"- {text}".rstrip() for text in [*examples, opening])
    return "\n".join(itertools.chain(definition, [f"Questionnaire items{about}:"], lines))
