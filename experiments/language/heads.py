"""Classifying with the head of a fine-tuned run."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from experiments.runs.loading import LoadedRun
from generation.labels import Labelling

BATCH = 32


@torch.inference_mode()
def with_head(
    run: LoadedRun, texts: Sequence[str], device: torch.device, on_texts: Callable[[int, int], object]
) -> Labelling:
    task: Any = run.task
    objective: Any = run.objective
    model = objective.to(device).model
    inputs, cut = zip(*map(task.encode, texts), strict=True)
    probabilities = torch.zeros(len(texts), len(task.labels), dtype=torch.float64)
    by_length = torch.tensor([len(tokens) for tokens in inputs]).sort(stable=True)
    for done, (lengths, batch) in enumerate(zip(*(part.split(BATCH) for part in by_length), strict=True), 1):
        tokens = pad_sequence([inputs[i] for i in batch], batch_first=True).to(device)
        logits = objective.classify(model.states(model.embed(tokens)), lengths.to(device) - 1)
        probabilities[batch] = logits.double().softmax(-1).cpu()
        on_texts(min(done * BATCH, len(texts)), len(texts))
    return Labelling(probabilities, [i for i, is_cut in enumerate(cut) if is_cut])
