"""Show the likeliest next tokens, and their probability under each sampling rule. A dash marks one that is dropped."""

import warnings
from collections.abc import Sequence

from experiments.commands import language_arguments as options
from experiments.commands.arguments import Parser, between, path
from experiments.common import files
from experiments.common.errors import UserError, refusing
from experiments.common.terminal import say, say_table


def main(words: Sequence[str]) -> int:
    parser = Parser("next", __doc__, '--model openai-community/gpt2 --prompt "I am grateful for" --plot next.png')
    options.add_model(parser)
    options.add_prompt(parser)
    options.add_rule(parser)
    parser.add_argument("--count", metavar="N", type=between(1, 500), default=15, help="tokens to show (default: 15)")
    parser.add_argument("--plot", "--out", metavar="FILE", type=path, help="draw it, as .png, .pdf or .svg")
    args = parser.parse_args(words)
    if args.plot and args.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UserError(f"--plot {args.plot}: end the name in .png, .pdf or .svg.")

    from experiments.language.next_tokens import next_figure, next_tokens

    prompt, model = options.prompt_of(args), options.open_model(args)
    with refusing():
        found = next_tokens(model, prompt, options.rule_of(args), args.count)
    columns = [
        [f"{p:.4f}" if p >= 5e-5 else f"{p:.0e}" if p else "-" for p in own] for own in found.probabilities.values()
    ]
    kept = ["tokens kept", "", *(f"{count:,}" for count in found.kept.values())]
    say_table(["token", "id", *found.kept], [*zip(found.names, found.ids, *columns, strict=True), kept])
    if args.plot:
        args.plot.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(args.plot) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the font lacks some scripts
            text = prompt if isinstance(prompt, str) else prompt[-1]["content"]
            next_figure(found, text).savefig(file, format=args.plot.suffix[1:].lower(), dpi=150)
        say(f"Wrote {args.plot}")
    return 0
