"""The two models that read items, by their names: a sentence embedder and an entailment model."""

import contextlib
import functools
import importlib.util
import logging
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from experiments.common.errors import UserError, cause
from experiments.items.options import EMBEDDER, JUDGE
from experiments.language.downloads import announce_download
from experiments.runs.checkpoint import weights_sha256

PAIRS_AT_ONCE = 32
MAX_PAIR_TOKENS = 256

_announce_once = functools.cache(announce_download)


def require_extra() -> None:
    if not importlib.util.find_spec("sentence_transformers"):
        raise UserError('ranking items needs sentence-transformers. Install it with: pip install "decoylab[items]"')


class SentenceEmbedder:
    """`name` is a sentence-transformers model on the hub, or a folder."""

    def __init__(self, name: str, device: torch.device | str = "cpu") -> None:
        self.model = _loaded("--embedder", name, _sentence_model, device=str(device))

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return self.model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False)

    def digest(self) -> str:
        return weights_sha256(self.model.state_dict())[:16]


class EntailmentJudge:
    """`name` is a transformers model for natural language inference on the hub, or a folder."""

    def __init__(self, name: str, device: torch.device | str = "cpu") -> None:
        from transformers import AutoConfig, AutoModelForSequenceClassification  # slow to import

        config = _loaded("--judge", name, AutoConfig.from_pretrained)
        places = {str(label).casefold(): int(place) for place, label in config.id2label.items()}
        if not {"entailment", "contradiction"} <= places.keys():
            raise UserError(
                f"--judge {name} does not tell entailment from contradiction. Name a model such as {JUDGE}."
            )
        self._entailment, self._contradiction = places["entailment"], places["contradiction"]
        self.model = _loaded("--judge", name, AutoModelForSequenceClassification.from_pretrained, dtype=torch.float32)
        self.model.to(device)
        self.tokenizer = _loaded("--judge", name, _tokenizer)

    @torch.inference_mode()
    def __call__(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        scores = np.zeros(len(pairs))
        by_length = np.argsort([len(premise) + len(hypothesis) for premise, hypothesis in pairs], kind="stable")
        for start in range(0, len(pairs), PAIRS_AT_ONCE):
            places = by_length[start : start + PAIRS_AT_ONCE]
            premises, hypotheses = ([pairs[i][side] for i in places] for side in (0, 1))
            tokens = self.tokenizer(
                premises, hypotheses, padding=True, truncation=True, max_length=MAX_PAIR_TOKENS, return_tensors="pt"
            )
            logits = self.model(**tokens.to(self.model.device)).logits.cpu()
            scores[places] = (logits[:, self._entailment] - logits[:, self._contradiction]).numpy()
        return scores

    def digest(self) -> str:
        return weights_sha256(self.model.state_dict())[:16]


def _sentence_model(source: str, **arguments: Any) -> Any:
    from sentence_transformers import SentenceTransformer  # slow to import

    model = SentenceTransformer(source, **arguments)
    _check_vocabulary(getattr(model, "tokenizer", None))
    return model


def _tokenizer(source: str, **arguments: Any) -> Any:
    from transformers import AutoTokenizer  # slow to import

    tokenizer = AutoTokenizer.from_pretrained(source, split_special_tokens=True, **arguments)
    _check_vocabulary(tokenizer)
    return tokenizer


def _check_vocabulary(tokenizer: Any) -> None:
    """From a config alone, as in a half-filled cache, transformers makes a tokenizer that knows no word."""
    if hasattr(tokenizer, "all_special_tokens") and len(tokenizer) < len(string.ascii_lowercase):
        raise ValueError("its tokenizer's files are missing. Fetch the whole model again")


def _loaded(option: str, name: str, load: Callable[..., Any], **arguments: Any) -> Any:
    advice = f"Name a folder, or a model such as {JUDGE if option == '--judge' else EMBEDDER}."
    if not name.strip() or Path(name).is_file():
        raise UserError(f'{option} "{name}" is no model. {advice}')

    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    source = str(Path(name).expanduser()) if name.startswith("~") else name
    with contextlib.suppress(Exception):  # a cached copy is used without asking the hub
        return load(source, local_files_only=True, **arguments)
    try:
        # The loaders know short names that the hub does not, such as all-mpnet-base-v2.
        if "/" in source:
            _announce_once(source)
        return load(source, **arguments)
    except Exception as error:  # the HTTP client and each file's reader have errors of their own
        reason = cause(error).removeprefix(f"{type(error).__name__}: ").rstrip(".")
        raise UserError(f"{option} {name} could not be loaded: {reason}. {advice}") from None
