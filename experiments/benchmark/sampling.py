"""Our sampling against transformers' `generate`: the same weights, prompt, rule and number of tokens."""

import functools
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

from experiments.common.errors import UserError, cause
from experiments.common.terminal import say, say_table
from experiments.language.models import load_model
from generation.model import TEMPERATURE, TOP_P

CASES = ((32, 20), (1, 200))  # samples, and new tokens in each
PROMPT_TOKENS = 60
TEXT = "The keeper climbed the stairs at dusk, lit the lamp, and wrote the state of the sea in his book. " * 4


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(name: str, device: torch.device, repeats: int) -> None:
    try:
        import transformers
    except ImportError:
        raise UserError("--generation needs transformers. Install it with: pip install transformers") from None
    if device.type == "cpu":
        torch.set_num_threads(1)
    ours = load_model(name, device)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        theirs: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise UserError(f"transformers cannot load {name}. Name a published model, not a run. {cause(error)}") from None
    theirs = theirs.to(device).eval()
    theirs.generation_config.eos_token_id = ours.tokenizer.end = None  # so both draw every token
    prompt = ours.tokenizer.decode(ours.encode(TEXT)[:PROMPT_TOKENS])
    tokens = torch.tensor([ours.prompt_tokens(prompt)], device=device)
    if tokens.shape[1] + max(new for _, new in CASES) > (ours.context or 0):
        raise UserError(f"{name} has too short a context for this benchmark. Name a larger model.")

    def baseline(samples: int, new: int) -> object:
        rule = {"do_sample": True, "temperature": TEMPERATURE, "top_p": TOP_P, "top_k": 0}
        mask = torch.ones_like(tokens)
        return theirs.generate(
            tokens, attention_mask=mask, max_new_tokens=new, num_return_sequences=samples, **rule
        ).tolist()

    def own(samples: int, new: int) -> object:
        return ours.generate(prompt, max_new_tokens=new, samples=samples)

    say(f"Timings: {repeats} each, of {name} after {tokens.shape[1]} tokens; transformers {transformers.__version__}\n")
    rows = []
    for samples, new in CASES:
        for side in (baseline, own):
            side(samples, 2)
        turns = [[_seconds(functools.partial(side, samples, new)) for side in (baseline, own)] for _ in range(repeats)]
        slow, fast = (median(column) for column in zip(*turns, strict=True))
        rows.append([samples, new, *(f"{samples * new / each:,.1f}" for each in (slow, fast)), f"{slow / fast:.2f}"])
    say("Median tokens a second.")
    say_table(("samples", "new tokens", "transformers", "ours", "ratio"), rows)
