"""List the words that lie nearest to a word in a model's input embeddings, by cosine."""

import json
from collections.abc import Sequence

from experiments.commands import language_arguments as options
from experiments.commands.arguments import Parser, between
from experiments.common.errors import UserError, refusing
from experiments.common.terminal import say, say_table, warn


def main(words: Sequence[str]) -> int:
    parser = Parser("neighbours", __doc__, "happy --model openai-community/gpt2")
    parser.add_argument("word", metavar="WORD")
    options.add_model(parser)
    parser.add_argument("--count", metavar="N", type=between(1, 500), default=10, help="words to show (default: 10)")
    parser.add_argument("--json", action="store_true", help="one object a line: word, id and cosine")
    args = parser.parse_args(words)
    word = args.word.strip()
    if not word or not word.isprintable():
        raise UserError("give a word in printable letters, as in: decoylab neighbours happy --model MODEL")

    from experiments.language.neighbours import neighbours
    from experiments.language.sources import open_source

    source = open_source(args.model, args.plugins, trust_code=args.trust_code)
    with refusing():
        found = neighbours(source.load(), source.tokenizer, word, args.count)
    if len(found.tokens) > 1:
        pieces = ", ".join(repr(source.tokenizer.decode([token])) for token in found.tokens)
        warn(f'"{word}" is several tokens to this model, so their mean stands for it: {pieces}.')
    if args.json:
        for neighbour in found.nearest:
            say(json.dumps(neighbour._asdict()))
    else:
        say_table(("word", "id", "cosine"), [(own.word, own.id, f"{own.cosine:.3f}") for own in found.nearest])
    return 0
