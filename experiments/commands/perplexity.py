"""Score a text with a language model: every token once, with a sliding window past the context."""

import json
import math
from collections.abc import Sequence

from experiments.commands import language_arguments as options
from experiments.commands.arguments import Parser, path
from experiments.common import files
from experiments.common.errors import UserError, refusing
from experiments.common.terminal import counted, progress, say


def main(words: Sequence[str]) -> int:
    parser = Parser("perplexity", __doc__, "--model openai-community/gpt2 story.txt")
    parser.add_argument("file", type=path, help="a text file, or a folder of them")
    options.add_model(parser)
    parser.add_argument("--json", action="store_true", help="one object: perplexity, bits_per_byte and tokens")
    parser.add_out_file("a file to write that object to, as well")
    args = parser.parse_args(words)

    from data.text.corpus import corpus_files, read_corpus

    with refusing():
        options.check_out(args, corpus_files(args.file))
        text, model = read_corpus(args.file), options.open_model(args)
        with progress("Scoring") as advance:
            score = model.perplexity(text, advance)
    if score.impossible is not None:
        tokens = model.encode(text, special=True)[: score.impossible + 1].tolist()
        line = model.tokenizer.decode(tokens[:-1]).count("\n") + 1
        raise UserError(
            f"the model gives {args.file} zero probability, so its perplexity is infinite: "
            f"{model.tokenizer.decode(tokens[-1:])!r} in line {line:,} never followed that context in training. "
            "Train with model.smoothing=jelinek_mercer."
        )
    if not math.isfinite(score.perplexity):
        raise UserError(f"the model's loss on {args.file} is {score.loss:.3g}. Train it again, with a lower lr.")
    found = json.dumps({name: getattr(score, name) for name in ("perplexity", "bits_per_byte", "tokens")})
    if args.out:
        files.replace(args.out, f"{found}\n")
    if args.json:
        say(found)
    else:
        tokens_scored = counted(score.tokens, "token")
        say(f"perplexity {score.perplexity:,.3f}, {score.bits_per_byte:.4f} bits per byte, {tokens_scored}")
    return 0
