"""The words that lie nearest to a word in a model's input embeddings."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from data import Tokenizer
from data.text.tokenizers import Words

ROWS_AT_ONCE = 4096  # a table in 16 bits is widened so many rows at a time


class Neighbour(NamedTuple):
    word: str
    id: int
    cosine: float


class Neighbourhood(NamedTuple):
    tokens: list[int]  # that spell the word; several are averaged
    nearest: list[Neighbour]


@torch.inference_mode()
def neighbours(model: nn.Module, tokenizer: Tokenizer, word: str, count: int) -> Neighbourhood:
    """By cosine. A word is listed once, whatever its case and spacing, and `word` itself is left out."""
    table, tokens = _embeddings(model, len(tokenizer.pieces)), _spelling(tokenizer, word)
    point = table[tokens].float().mean(0)
    cosines = torch.cat([F.cosine_similarity(rows.float(), point[None]) for rows in table.split(ROWS_AT_ONCE)])
    seen, nearest = {word.casefold()}, []
    for token in cosines.argsort(descending=True, stable=True).tolist():
        text = tokenizer.decode([token]).strip()
        if token not in tokens and text.casefold() not in seen and _is_word(text):
            seen.add(text.casefold())
            nearest.append(Neighbour(text, token, float(cosines[token])))
            if len(nearest) == count:
                break
    return Neighbourhood(tokens, nearest)


def _embeddings(model: Any, size: int) -> Tensor:
    for module in model.modules():
        if isinstance(module, nn.Embedding) and module.num_embeddings == size:
            return module.weight
    raise ValueError("this model has no embeddings, so no word is near another. Name a neural model")


def _spelling(tokenizer: Tokenizer, word: str) -> list[int]:
    """As within a sentence, where most tokenizers join a word to the space before it."""
    spellings = [tokenizer.encode(text, continuing=True).tolist() for text in (f" {word}", word)]
    tokens: list[int] = min((own for own in spellings if own), key=len, default=[])
    if not tokens or (tokenizer.kind == "word" and Words.unknown in tokens):
        raise ValueError(f'"{word}" is not in this model\'s vocabulary. Try a commoner word, and mind its case')
    return tokens


def _is_word(text: str) -> bool:
    """Leaves out marks, special tokens and parts of a character."""
    return any(char.isalnum() for char in text) and "\ufffd" not in text and text != "<unk>"
