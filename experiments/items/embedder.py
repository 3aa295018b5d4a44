"""A sentence embedder by its name."""

import contextlib
import importlib.util
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from experiments.common.errors import UserError, cause
from experiments.runs.checkpoint import weights_sha256

BATCH = 128


def require_extra() -> None:
    if not importlib.util.find_spec("sentence_transformers"):
        raise UserError('ranking items needs sentence-transformers. Install it with: pip install "decoylab[items]"')


class SentenceEmbedder:
    """`name` is a sentence-transformers model on the hub, or a folder. `advance` is told of texts that are done."""

    def __init__(self, name: str, device: torch.device | str = "cpu", advance: Callable[[int], object] = int) -> None:
        require_extra()
        import transformers  # slow to import
        from sentence_transformers import SentenceTransformer

        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
        self.advance = advance
        source = str(Path(name).expanduser()) if name.startswith("~") else name
        with contextlib.suppress(Exception):  # a cached copy is used without asking the hub
            self.model = SentenceTransformer(source, device=str(device), local_files_only=True)
            return
        try:
            self.model = SentenceTransformer(source, device=str(device))
        except Exception as error:  # the HTTP client and each file's reader have errors of their own
            raise UserError(
                f"--embedder {name} could not be loaded ({cause(error)}). Check the name and the network."
            ) from None

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        parts = []
        for start in range(0, len(texts), BATCH):
            batch = list(texts[start : start + BATCH])
            parts.append(self.model.encode(batch, normalize_embeddings=True, show_progress_bar=False))
            self.advance(len(batch))
        return np.concatenate(parts)

    def digest(self) -> str:
        return weights_sha256(self.model.state_dict())[:16]
