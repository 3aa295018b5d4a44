"""Measures drafting and the keying check on the IPIP-NEO-300, and on five constructs from outside it.

Each facet shows five of its ten items and hides the others. Odd facets are for tuning, and even ones for the report.
results/items/README.md has the steps in order.
"""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from ipip import DEFINITIONS, Item, halves, read_ipip
from scipy.stats import binomtest

RESULTS = Path(__file__).parents[1] / "results" / "items"
FACETS, OTHERS, TUNING = "IPIP facets", "other constructs", "tuning facets"
TUNED = ("immoderation", "assertiveness", "emotionality", "modesty", "dutifulness")  # one of each domain's three
POLES = {"positive": "high", "reversed": "low"}
BLIND = ["construct", "definition", "examples", "draft", "key"]


def facets_of(args: argparse.Namespace) -> list[tuple[list[Item], list[Item]]]:
    """Each one's shown items and hidden ones."""
    return list(halves(read_ipip(args.ipip), args.seed))


def examples_of(args: argparse.Namespace) -> dict[str, pd.DataFrame]:
    """By construct, with the columns group, definition, item and keyed."""
    rows = [
        (FACETS if place % 2 else TUNING, item.facet, DEFINITIONS[item.facet], item.text, item.keyed)
        for place, (shown, _) in enumerate(facets_of(args))
        for item in shown
        if place % 2 or item.facet in TUNED
    ]
    facets = pd.DataFrame(rows, columns=["group", "construct", "definition", "item", "keyed"])
    examples = pd.concat([facets, pd.read_csv(RESULTS / "other-constructs.csv").ffill().assign(group=OTHERS)])
    return {str(name): own for name, own in examples.groupby("construct", sort=False)}


def draft(args: argparse.Namespace) -> None:
    """Drafts ten items for each construct into FOLDER/METHOD, with whichever decoylab is on PYTHONPATH."""
    from experiments import draft_items

    folder = args.folder / args.method
    folder.mkdir(parents=True, exist_ok=True)
    model = {"model": args.model} if args.model else {}
    for name, own in examples_of(args).items():
        if (out := folder / f"{name}.csv").exists() or (name in TUNED) != args.tune:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            own[["item", "keyed"]].to_csv(sheet := Path(scratch, "examples.csv"), index=False)
            start = time.process_time()
            draft_items(
                name, sheet, definition=own.definition.iloc[0], out=out, seed=args.seed, progress=False, **model
            )
            print(f"{name}: {time.process_time() - start:.0f} CPU seconds", flush=True)


def blind(args: argparse.Namespace) -> None:
    """Shuffles all methods' drafts into FOLDER/blind.csv for a rater, and keeps their methods in FOLDER/key.csv."""
    rows = []
    for name, own in examples_of(args).items():
        examples = " | ".join(f"{item} ({keyed})" for item, keyed in zip(own["item"], own.keyed, strict=True))
        for path in sorted(args.folder.glob(f"*/{name}.csv")):
            for row in pd.read_csv(path).itertuples():
                rows.append(
                    (path.parent.name, own.group.iloc[0], name, own.definition.iloc[0], examples, row.item, row.keyed)
                )
    drafts = pd.DataFrame(rows, columns=["method", "group", *BLIND]).sample(frac=1, random_state=args.seed)
    drafts.index = pd.RangeIndex(1, len(drafts) + 1, name="id")
    drafts[BLIND].to_csv(args.folder / "blind.csv")
    drafts.drop(columns=["definition", "examples"]).to_csv(args.folder / "key.csv")


def score(args: argparse.Namespace) -> None:
    """Joins the rater's FOLDER/labels.csv to the methods as FOLDER/model-labels.csv, and prints the tables."""
    key, labels = (pd.read_csv(args.folder / name, index_col="id") for name in ("key.csv", "labels.csv"))
    if sorted(labels.index) != sorted(key.index):
        sys.exit("error: labels.csv needs one row for each id of blind.csv.")
    rated = key.join(labels).sort_values(["method", "group", "construct", "key", "draft"])
    faults = {
        "Off the construct": rated.on_construct != "yes",
        "Unnatural": rated.natural != "yes",
        "Keyed wrongly, or neither way": rated.direction != rated.key.map(POLES),
        "A reworded example": rated.new != "yes",
    }
    passes = ~pd.DataFrame(faults).any(axis=1)
    rated.assign(worth_piloting=passes.map({True: "yes", False: "no"})).to_csv(args.folder / "model-labels.csv")
    for part in (rated[rated.group != TUNING], rated[rated.group == TUNING]):
        measures = {f"Worth piloting, {group}": passes[own.index] for group, own in part.groupby("group")}
        measures["Reversed drafts that are truly reversed"] = part.direction[part.key == "reversed"] == "low"
        measures |= {name: hits[part.index] for name, hits in faults.items()}
        methods = list(part.method.unique())
        rows = [[name, *(share(hits[part.method == own]) for own in methods)] for name, hits in measures.items()]
        if methods:
            print_table(["Measure", *methods], rows)


def keying(args: argparse.Namespace) -> None:
    """Screens the hidden items, with their true keys, into FOLDER/keying.csv, and prints how the check does."""
    from experiments import draft_items

    with tempfile.TemporaryDirectory() as scratch:
        shown, hidden = Path(scratch, "shown.csv"), Path(scratch, "hidden.csv")
        for path, half in zip((shown, hidden), zip(*facets_of(args), strict=True), strict=True):
            rows = [(one.facet, DEFINITIONS[one.facet], one.text, one.keyed) for one in itertools.chain(*half)]
            pd.DataFrame(rows, columns=["construct", "definition", "item", "keyed"]).to_csv(path, index=False)
        judge = {"judge": args.judge} if args.judge else {}
        table = draft_items(None, shown, candidates=hidden, progress=False, **judge).table()
    table[["construct", "item", "keyed", "keying_check"]].to_csv(args.folder / "keying.csv", index=False)
    is_reported = table.construct.isin(list(DEFINITIONS)[1::2])
    parts = {"The reporting facets": table.keying_check[is_reported], "All facets": table.keying_check}
    lines = [[name, share(own[own != "unsure"] == "agrees"), share(own == "unsure")] for name, own in parts.items()]
    print_table(["Hidden items of", "Right, where sure", "Unsure"], lines)


def share(hits: pd.Series) -> str:
    """With Wilson's 95% interval."""
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return f"{hits.mean():.0%} ({hits.sum()} of {len(hits)}; {low:.0%} to {high:.0%})"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    choices = parser.add_subparsers(required=True)
    steps = {step: choices.add_parser(step.__name__, help=step.__doc__) for step in (draft, blind, score, keying)}
    for step, options in steps.items():
        options.set_defaults(step=step)
        if step is not score:
            options.add_argument("ipip", type=Path)
            options.add_argument("--seed", type=int, default=1)
        options.add_argument("folder", type=Path)
    steps[draft].add_argument("method", help="a name for it in the table")
    steps[draft].add_argument("--model")
    steps[draft].add_argument("--tune", action="store_true", help="draft for five of the tuning facets")
    steps[keying].add_argument("--judge")
    args = parser.parse_args()
    try:
        args.step(args)
    except FileNotFoundError as error:
        sys.exit(f"error: there is no {error.filename}. results/items/README.md has the steps in order.")


if __name__ == "__main__":
    main()
