"""Label each text of a sheet, with a fine-tuned run's head or by prompting any language model."""

import argparse
import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from experiments.commands import language_arguments as options
from experiments.commands.arguments import Parser, between, path
from experiments.common import files
from experiments.common.errors import UserError, refusing
from experiments.common.terminal import counted, progress, say, warn

if TYPE_CHECKING:
    from data.sheets.columns import Sheet
    from data.sheets.labelled import Example
    from generation.labels import Labelling


def _arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = Parser(
        "classify", __doc__, "--model distilbert/distilgpt2 reviews.csv --labels good,bad --out labelled.csv"
    )
    parser.add_argument("sheet", type=path, help="CSV, TSV, xlsx, or plain text with one text a line")
    options.add_model(parser)
    parser.add_text("--labels", metavar="A,B", help="the classes (default: those of the examples)")
    parser.add_argument("--examples", metavar="SHEET", type=path, help="labelled texts to show in the prompt")
    parser.add_argument(
        "--shots", metavar="K", type=between(0, 10_000), help="examples to show, in all (default: one of each class)"
    )
    parser.add_text("--instruction", default="", help="the prompt's first line")
    options.add_seed(parser)
    parser.add_text("--text-column", metavar="NAME", help="a header or a number, if it is not `text`")
    parser.add_text("--label-column", metavar="NAME", help="likewise, if it is not `label`")
    parser.add_out_file("CSV or xlsx", "classified.csv")
    args = parser.parse_args(words)
    if args.shots and not args.examples:
        raise UserError("--shots needs --examples SHEET, a sheet with the columns text and label.")
    return args


def _read(args: argparse.Namespace) -> tuple["Sheet", list["Example"]]:
    """The sheet to label, and the examples."""
    from data.sheets.labelled import labelled, read_texts

    text, label = ("--text-column", args.text_column), ("--label-column", args.label_column)
    if not args.examples:
        return read_texts(args.sheet, text, label), []
    shown = read_texts(args.examples, text, label)
    examples = labelled(shown, "--label-column")
    say("\n".join(shown.notes))
    with contextlib.suppress(ValueError):  # perhaps only the examples have labels
        return read_texts(args.sheet, text, label), examples
    return read_texts(args.sheet, text, (label[0], None)), examples


def _classes(given: str | None, examples: Sequence["Example"]) -> list[str]:
    from data.sheets.labelled import MAX_CLASSES, name_key
    from data.sheets.rows import tidy

    shown = sorted({example.label for example in examples})
    if given is None:
        return shown
    classes = {name_key(label): label for label in map(tidy, given.split(",")) if label}
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(f"--labels needs 2 to {MAX_CLASSES} different labels, with commas between, as in good,bad.")
    for label in shown:
        if name_key(label) not in classes:
            raise UserError(f'--labels lacks "{label}", which the examples have. Add it, or leave --labels out.')
    return list(classes.values())


def _label(
    args: argparse.Namespace, texts: list[str], examples: list["Example"]
) -> tuple[list[str], "Labelling", set[str]]:
    """The classes, their probabilities, and the texts that the prompt gave away."""
    from data.sheets.labelled import name_key
    from experiments.language.heads import with_head
    from experiments.language.sources import open_source
    from experiments.spec import inputs
    from experiments.training.hardware import pick_device
    from generation import LanguageModel, classify
    from generation.labels import choose_shots

    classes, device = _classes(args.labels, examples), pick_device(args.device)
    source = open_source(args.model, args.plugins, trust_code=args.trust_code)
    own: Any = source.run and getattr(source.run.task, "labels", None)
    with progress("Classifying") as advance:
        if source.run and own and not (examples or args.instruction):
            if classes and set(map(name_key, classes)) != set(map(name_key, own)):
                raise UserError(f"this run's head has the classes {', '.join(own)}. Leave --labels out.")
            if inputs.digest(args.sheet) == source.run.cell.inputs.get("task.path"):
                warn("the run was trained on most of this sheet. Its test accuracy is the fair one.")
            return own, with_head(source.run, texts, device, advance), set()
        if not classes:
            raise UserError("a prompt needs its classes. Give --labels A,B or --examples SHEET.")
        usual = {name_key(label): label for label in classes}
        shown = [(example.text, usual[name_key(example.label)]) for example in examples]
        shots = len({label for _, label in shown}) if args.shots is None else args.shots
        model = LanguageModel(source.load(), source.tokenizer, source.max_length, device)
        labelling = classify(model, texts, classes, shown, shots, args.instruction, args.seed, advance)
    return classes, labelling, {text for text, _ in choose_shots(shown, shots, args.seed)}


def _say_accuracy(rows: Sequence["Example"], predicted: Sequence[str], classes: Sequence[str], seen: set[str]) -> None:
    from data.sheets.labelled import name_key
    from data.sheets.rows import rows_named

    known = set(map(name_key, classes))
    if strange := [row.row for row in rows if row.label and name_key(row.label) not in known]:
        warn(f"the label is none of {', '.join(classes)} in {rows_named(strange)}, which counts as wrong.")
    if shown := [row.row for row in rows if row.label and row.text in seen]:
        warn(f"the prompt holds the text of {rows_named(shown)}, which the accuracy leaves out.")
    pairs = [
        (row.label, guess) for row, guess in zip(rows, predicted, strict=True) if row.label and row.text not in seen
    ]
    if pairs:
        hits = sum(name_key(truth) == name_key(guess) for truth, guess in pairs)
        majority = max(Counter(truth for truth, _ in pairs).values()) / len(pairs)
        say(f"accuracy {hits / len(pairs):.1%} ({hits:,} of {len(pairs):,}); the commonest label has {majority:.1%}")


def _table(
    sheet: "Sheet", classes: Sequence[str], scored: dict[int, tuple[str, list[float]]]
) -> tuple[list[str], Iterator[list[object]]]:
    """The sheet's own columns come along, so that its ids stay beside their rows."""
    from data.sheets.rows import Untyped
    from data.sheets.writing import header_beside

    def row(number: int) -> list[object]:
        if number not in scored:
            return [*sheet.written(number), *[""] * len(added)]
        guess, probabilities = scored[number]
        # A class such as -1 is a number, as in the sheet's own column of labels.
        shown = Untyped(guess) if guess.removeprefix("-").isdecimal() else guess
        return [*sheet.written(number), shown, *(round(p, 6) for p in probabilities)]

    added = ["predicted", *(f"p_{label}" for label in classes)]
    return header_beside(sheet, added) + added, map(row, sheet.rows)


def main(words: Sequence[str]) -> int:
    args = _arguments(words)

    from data.sheets.labelled import examples_of
    from data.sheets.rows import rows_named
    from data.sheets.writing import check_fits, sheet_bytes
    from experiments.common.outputs import check_output

    check_output(args.out, filter(None, (args.sheet, args.examples)), args.force)
    with refusing():
        sheet, examples = _read(args)
        check_fits(sheet, args.out.suffix)
        rows = [row for row in examples_of(sheet) if row.text]
        if not rows:
            raise UserError(f"{args.sheet} has no text in column {sheet.named(sheet.places['text'])}. Fill it in.")
        told = sheet.notes
        say("\n".join(told))
        classes, (probabilities, cut), seen = _label(args, [row.text for row in rows], examples)
    predicted = [classes[i] for i in probabilities.argmax(1).tolist()]
    scored = {row.row: (guess, own) for row, guess, own in zip(rows, predicted, probabilities.tolist(), strict=True)}
    files.replace(args.out, sheet_bytes(args.out.suffix, *_table(sheet, classes, scored)))
    for note in sheet.notes[len(told) :]:
        say(note)
    if blank := sheet.rows.keys() - scored.keys():
        warn(f"there is no text to label in {rows_named(blank)}.")
    if cut:
        warn(f"{counted(len(cut), 'text')} cut to fit the context, in {rows_named(rows[i].row for i in cut)}.")
    _say_accuracy(rows, predicted, classes, seen)
    say(f"Wrote {counted(len(sheet.rows), 'row')} to {args.out}")
    return 0
