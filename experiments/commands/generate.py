"""Continue a prompt with a language model."""

import argparse
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from experiments.commands import language_arguments as options
from experiments.commands.arguments import Parser, between
from experiments.common import files
from experiments.common.errors import UserError, refusing
from experiments.common.terminal import harmless

if TYPE_CHECKING:
    from generation import Sample

ESCAPES = {r"\n": "\n", r"\t": "\t", r"\\": "\\"}


def _show(text: str) -> None:
    print("\t".join(map(harmless, text.split("\t"))), end="", flush=True)


def _written(samples: Iterable["Sample"], args: argparse.Namespace) -> Iterator[str]:
    for number, sample in enumerate(samples, 1):
        if args.json:
            yield (
                json.dumps({name: getattr(sample, name) for name in ("prompt", "text", "token_ids", "logprob")}) + "\n"
            )
        else:
            if args.samples > 1:
                yield f"--- {number} ---\n"
            yield f"{sample.text}\n" if args.chat else f"{sample.prompt}{sample.text}\n"


def main(words: Sequence[str]) -> int:
    parser = Parser("generate", __doc__, '--model openai-community/gpt2 --prompt "Once upon a time" --seed 1')
    options.add_model(parser)
    options.add_prompt(parser)
    options.add_rule(parser)
    parser.add_argument("--max-new-tokens", metavar="N", type=between(0, 10**6), default=100, help="(default: 100)")
    parser.add_argument("--samples", metavar="N", type=between(1, 10**6), default=1, help="(default: 1)")
    options.add_seed(parser)
    parser.add_text(
        "--stop", action="append", default=[], help=r"end a sample before this; repeatable; \n is a line end"
    )
    parser.add_argument("--json", action="store_true", help="one object a line: prompt, text, token_ids and logprob")
    parser.add_out_file("a file to write, in place of the terminal")
    args = parser.parse_args(words)
    if "" in args.stop:
        raise UserError("--stop must not be empty. Leave it out to stop at --max-new-tokens.")
    options.check_out(args, [args.prompt_file])
    stops = [re.sub(r"\\[nt\\]", lambda found: ESCAPES[found[0]], stop) for stop in args.stop]
    prompt, model = options.prompt_of(args), options.open_model(args)

    streams = args.samples == 1 and not (args.json or args.out)
    with refusing():
        samples = model.sample(
            prompt,
            options.rule_of(args),
            args.max_new_tokens,
            args.samples,
            args.seed,
            stops,
            _show if streams else None,
        )
        if streams:
            if isinstance(prompt, str):
                _show(prompt)
            next(samples)
            _show("\n")
        elif args.out:
            with files.replacing(args.out) as file:
                file.writelines(text.encode() for text in _written(samples, args))
        else:
            for text in _written(samples, args):
                _show(text)
    return 0
