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
FACETS, OTHERS = "IPIP facets", "other constructs"
POLES = {"positive": "high", "reversed": "low"}
BLIND = ["construct", "definition", "examples", "draft", "key"]


def facets_of(args: argparse.Namespace) -> list[tuple[list[Item], list[Item]]]:
    """Each one's shown items and hidden ones."""
    return list(halves(read_ipip(args.ipip), args.seed))[0 if args.tune else 1 :: 2]


def examples_of(args: argparse.Namespace) -> dict[str, pd.DataFrame]:
    """By construct, with the columns group, definition, item and keyed."""
    shown = [item for own, _ in facets_of(args) for item in own]
    rows = [(FACETS, item.facet, DEFINITIONS[item.facet], item.text, item.keyed) for item in shown]
    examples = pd.DataFrame(rows, columns=["group", "construct", "definition", "item", "keyed"])
    if not args.tune:
        examples = pd.concat([examples, pd.read_csv(RESULTS / "other-constructs.csv").ffill().assign(group=OTHERS)])
    return {str(name): own for name, own in examples.groupby("construct", sort=False)}


def draft(args: argparse.Namespace) -> None:
    """Drafts ten items for each construct into FOLDER/METHOD, with whichever decoylab is on PYTHONPATH."""
    from experiments import draft_items

    folder = args.folder / args.method
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"seed": args.seed, "progress": False} | ({"model": args.model} if args.model else {})
    for name, own in examples_of(args).items():
        if (out := folder / f"{name}.csv").exists():
            continue
        with tempfile.TemporaryDirectory() as scratch:
            own[["item", "keyed"]].to_csv(sheet := Path(scratch, "examples.csv"), index=False)
            start = time.process_time()
            draft_items(name, sheet, definition=own.definition.iloc[0], out=out, **settings)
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
    """Joins the rater's FOLDER/labels.csv to the methods as FOLDER/model-labels.csv, and prints the table."""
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
    measures = {f"Worth piloting, {group}": passes[rated.group == group] for group in rated.group.unique()}
    measures["Reversed drafts that are truly reversed"] = rated.direction[rated.key == "reversed"] == "low"
    methods = list(rated.method.unique())
    rows = [
        [name, *(share(hits[rated.method == own]) for own in methods)] for name, hits in (measures | faults).items()
    ]
    print_table(["Measure", *methods], rows)


def keying(args: argparse.Namespace) -> None:
    """Screens each facet's hidden items with their true keys, and prints how the keying check does."""
    from experiments import draft_items

    with tempfile.TemporaryDirectory() as scratch:
        shown, hidden = Path(scratch, "shown.csv"), Path(scratch, "hidden.csv")
        for path, half in zip((shown, hidden), zip(*facets_of(args), strict=True), strict=True):
            rows = [(one.facet, DEFINITIONS[one.facet], one.text, one.keyed) for one in itertools.chain(*half)]
            pd.DataFrame(rows, columns=["construct", "definition", "item", "keyed"]).to_csv(path, index=False)
        settings = {"progress": False} | ({"judge": args.judge} if args.judge else {})
        checks = draft_items(None, shown, candidates=hidden, **settings).table().keying_check
    sure = checks[checks != "unsure"]
    print_table(["Right, where sure", "Unsure"], [[share(sure == "agrees"), share(checks == "unsure")]])


def share(hits: pd.Series) -> str:
    """With Wilson's 95% interval."""
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return f"{hits.mean():.0%} ({hits.sum()} of {len(hits)}; {low:.0%} to {high:.0%})"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    choices = parser.add_subparsers(required=True)
    steps = {step: choices.add_parser(step.__name__, help=step.__doc__) for step in (draft, blind, score, keying)}
    for step, options in steps.items():
        options.set_defaults(step=step)
        if step is not score:
            options.add_argument("ipip", type=Path)
            options.add_argument("--tune", action="store_true", help="use the tuning facets")
            options.add_argument("--seed", type=int, default=1)
        if step is not keying:
            options.add_argument("folder", type=Path)
    steps[draft].add_argument("method", help="a name for it in the table")
    steps[draft].add_argument("--model")
    steps[keying].add_argument("--judge")
    args = parser.parse_args()
    args.step(args)


if __name__ == "__main__":
    main()
