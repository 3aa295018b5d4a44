"""Classifying by prompt: an instruction, some examples, and the text, after which each label's tokens are scored."""

import bisect
import itertools
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from generation.model import LanguageModel
from generation.scoring import picked

OPENING, CLOSING = "Text:", "\nLabel:"
CONTENT_FREE = "N/A"
TOKENS_AT_ONCE = 512

Shot = tuple[str, str]  # a text and its label


class Labelling(NamedTuple):
    probabilities: Tensor  # (texts, labels)
    cut: list[int]  # which texts lost their end, to fit the context


def choose_shots(examples: Sequence[Shot], count: int, seed: int) -> list[Shot]:
    """`count` in all, dealt from the classes in turn and then shuffled. Their order in the sheet does not matter."""
    rng, distinct = random.Random(seed), sorted(set(examples))
    if count > len(distinct):
        raise ValueError(f"there are only {len(distinct):,} different examples, not {count:,}. Ask for fewer shots")
    rng.shuffle(distinct)
    classes: dict[str, list[Shot]] = {}
    for shot in distinct:
        classes.setdefault(shot[1], []).append(shot)
    dealt = [shot for turn in itertools.zip_longest(*classes.values()) for shot in turn if shot][:count]
    return rng.sample(dealt, count)


def shared_prompt(instruction: str, shots: Sequence[Shot]) -> str:
    parts = [instruction.strip(), *(f"{OPENING} {text}{CLOSING} {label}" for text, label in shots), OPENING]
    return "\n\n".join(filter(None, parts))


@torch.inference_mode()
def label_scores(
    model: LanguageModel,
    prompt: str,
    texts: Sequence[list[int]],
    labels: Sequence[list[int]],
    on_texts: Callable[[int, int], object] | None = None,
) -> Tensor:
    """(texts, labels): the log-probability of all of a label's tokens, after the start token, `prompt` and a text."""
    _, shared = model.read([model.tokenizer.start, *model.encode(prompt).tolist()])
    padded = pad_sequence([torch.tensor(label) for label in labels], True, -1).to(model.device)
    longer, tokens = (padded[:, 1:] >= 0).any(1), padded.clamp(min=0)
    scores, done = torch.zeros(len(texts), len(labels), dtype=torch.float64), 0
    alike: dict[int, list[int]] = {}  # texts of one length make a batch with no padding
    for i, text in enumerate(texts):
        alike.setdefault(len(text), []).append(i)
    for length, group in alike.items():
        size = max(1, TOKENS_AT_ONCE // (length * max(1, int(longer.sum())) + tokens[longer].numel()))
        for batch in torch.tensor(group).split(size):
            logits, reading = shared.extend(torch.tensor([texts[i] for i in batch], device=model.device))
            own = logits[:, 0].log_softmax(-1)[:, tokens[:, 0]]
            if longer.any():
                rows = torch.arange(len(batch), device=model.device).repeat_interleave(int(longer.sum()))
                rest = tokens[longer].repeat(len(batch), 1)
                later = picked(reading.select(rows).extend(rest[:, :-1], rest.shape[1] - 1)[0], rest[:, 1:])
                own[:, longer] += later.unflatten(0, (len(batch), -1)).where(padded[longer, 1:] >= 0, 0).sum(-1)
            scores[batch] = own.double().cpu()
            if on_texts:
                on_texts(done := done + len(batch), len(texts))
    return scores


def classify(
    model: LanguageModel,
    texts: Sequence[str],
    labels: Sequence[str],
    examples: Sequence[Shot] = (),
    shots: int = 0,
    instruction: str = "",
    seed: int = 0,
    on_texts: Callable[[int, int], object] | None = None,
) -> Labelling:
    """With `shots` of the examples. Each label's probability is divided by what it has for a text with no content."""
    endings = [model.encode(f" {label}", continuing=True).tolist() for label in labels]
    spelt: dict[tuple[int, ...], str] = {}
    for label, ending in zip(labels, endings, strict=True):
        if (other := spelt.setdefault(tuple(ending), label)) != label:
            raise ValueError(f'this model reads "{other}" and "{label}" alike. Choose labels that it knows')
    closing = model.encode(CLOSING, continuing=True).tolist()
    bodies = [model.encode(f" {text}", continuing=True).tolist() for text in (CONTENT_FREE, *texts)]
    prompt, room = shared_prompt(instruction, choose_shots(examples, shots, seed)), max(map(len, bodies))
    if model.context:
        spare = model.context - len(closing) - max(map(len, endings))
        needed = max(len(bodies[0]), min(room, model.context // 4))  # a text is cut to no less

        def room_after(count: int) -> int:
            return spare - len(model.encode(shared_prompt(instruction, choose_shots(examples, count, seed))))

        if (room := room_after(shots)) < needed:
            fitting = bisect.bisect(range(shots), False, key=lambda count: room_after(count) < needed) - 1
            raise ValueError(_too_long(model.context, shots, fitting))
    scores = label_scores(model, prompt, [body[:room] + closing for body in bodies], endings, on_texts)
    if not scores[0].isfinite().all() or not scores.max(1).values.isfinite().all():
        raise ValueError("this model gives labels zero probability. Train it with model.smoothing=jelinek_mercer")
    return Labelling((scores[1:] - scores[0]).softmax(-1), [i for i, body in enumerate(bodies[1:]) if len(body) > room])


def _too_long(context: int, shots: int, fitting: int) -> str:
    if fitting < 0:
        return (
            f"the prompt and the labels leave no room for a text in this model's {context:,} tokens, even with no "
            "examples. Shorten them, or use a model with a longer context"
        )
    return f"{shots:,} examples do not fit this model's {context:,} tokens beside a text; {fitting} would. Lower shots"
