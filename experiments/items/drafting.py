"""Raw drafts from a language model: on request, after a list of examples, or after the user's own prefix."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from experiments.items.records import REVERSED, Candidate, Construct
from generation.interfaces import Prompt
from generation.model import LanguageModel
from generation.rules import Rule

SAMPLES_A_PROMPT = 32  # they share the prompt's computation
EXAMPLES_A_PROMPT = 5
ENDS = (".", "!", "?", "\n")
# As long as an item may be. A tokenizer's count for it is where sampling gives up.
_LONGEST = "I usually remember to tell the people around me how much their patience and their company have meant to me."
# As long as an answer to the chat prompt should be. A step costs much the same for one sample as for ten.
_SHORT = "I remember to tell my friends how much they mean to me."


@dataclass(frozen=True)
class Drafter:
    model: LanguageModel
    rule: Rule
    seed: int

    def drafts(self, construct: Construct, keyed: str) -> Iterator[list[Candidate]]:
        """Without end, one prompt's samples at a time. Other constructs and keyings do not change them."""
        rng = np.random.default_rng([self.seed, zlib.crc32(f"{construct.name.casefold()} {keyed}".encode())])
        examples = sorted(text for text, own in construct.examples.items() if own == keyed)
        while True:
            # Leaving one out varies the subsets of a small set too.
            size = min(EXAMPLES_A_PROMPT, len(examples) - (len(examples) > 3))
            shown = [examples[i] for i in rng.permutation(len(examples))[:size]]
            opening = _opening(shown or sorted(construct.examples))
            write = chat_prompt if self.model.can_chat else list_prompt
            prompt = write(construct, keyed, shown, opening)
            longest = self._token_limit([_SHORT, *shown] if self.model.can_chat else [])
            drawn = self._continued(prompt, opening, SAMPLES_A_PROMPT, int(rng.integers(2**31)), ENDS, longest)
            yield [Candidate(text, construct.name, keyed, surprise) for text, surprise in drawn]

    def from_prefix(self, prefix: str, count: int) -> Iterator[str]:
        """The sentence that the prefix leaves unfinished, or the next one."""
        prefix = prefix.rstrip(" ")  # a token begins with its space
        opening = re.split(r"[.!?:][\"']?(?:\s+|$)|\n", prefix)[-1]
        ends = ENDS if opening else ENDS[:-1]  # a new sentence may follow a line break
        return (text for text, _ in self._continued(prefix, opening, count, self.seed, ends, self._token_limit([])))

    def _token_limit(self, texts: list[str]) -> int:
        """Enough for the longest of them after its first word, but no more than any item needs."""
        most = len(self.model.encode(_LONGEST)) * 9 // 8
        return min(most, max((len(self.model.encode(text)) - 1 for text in texts), default=most))

    def _continued(
        self, prompt: Prompt, opening: str, count: int, seed: int, ends: tuple[str, ...], longest: int
    ) -> Iterator[tuple[str, float]]:
        for sample in self.model.sample(prompt, self.rule, longest, count, seed, ends):
            line = f"{opening}{sample.text}{sample.stop or ''}".strip().partition("\n")[0]
            yield " ".join(line.split()), -sample.logprob / len(sample.token_ids)


def _opening(examples: list[str]) -> str:
    """Drafts speak in the examples' person."""
    subject = re.match(r"(?:I|You)\b", examples[0] if examples else "I")
    return subject[0] if subject else ""


def _listed(examples: list[str], opening: str) -> str:
    return "\n".join(f"- {text}".rstrip() for text in [*examples, opening])


def list_prompt(construct: Construct, keyed: str, examples: list[str], opening: str) -> str:
    """For a model that only continues text."""
    opposite = "the opposite of " if keyed == REVERSED and not examples else ""
    about = f" that measure {opposite}{construct.name}" if construct.name else ""
    definition = f"{construct.name or 'Definition'}: {construct.definition}\n" if construct.definition else ""
    return f"{definition}Questionnaire items{about}:\n{_listed(examples, opening)}"


def chat_prompt(construct: Construct, keyed: str, examples: list[str], opening: str) -> Prompt:
    """It asks for a person at one pole, as small models do not know what "reverse-keyed" means."""
    noun = construct.noun or "this trait"
    about = f"{noun[0].upper()}{noun[1:]} is {construct.gloss}. " if construct.gloss else ""
    if not (construct.noun or construct.gloss):  # only the examples say what it is
        high = [text for text, own in construct.examples.items() if own != REVERSED][:EXAMPLES_A_PROMPT]
        about = f"People who are high in this trait say: {' '.join(high)} " if high else ""
    pole = f"very {'low' if keyed == REVERSED else 'high'} in {noun}"
    opposite = ", the opposite of this," if keyed == REVERSED and about else ""
    request = (
        f"{about}Write ten different statements that a person who is {pole}{opposite} would say about themselves. "
        "Each is one short, plain sentence of under ten words about one everyday habit or feeling. "
        f"Every statement must show {'a lack of ' if keyed == REVERSED else ''}{noun} directly, and no other trait. "
        "Each is about a new situation."
    )
    return [
        {"role": "system", "content": "You write items for personality questionnaires."},
        {"role": "user", "content": request},
        {"role": "assistant", "content": f"Statements by a person {pole}:\n{_listed(examples, opening)}"},
    ]
