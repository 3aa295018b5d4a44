"""The folder OUT/reports/scorecard. It keeps the cards of earlier commands, and shows them among the shipped ones."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from experiments.analysis.scorecard.cards import FAILS, PASSES, cards_of, shipped_cards
from experiments.analysis.scorecard.heat_map import UNSTEADY, cell_text, heat_map
from experiments.analysis.scorecard.suite import SEEDS, Suite
from experiments.analysis.scorecard.wording import described, inequalities
from experiments.common import files
from experiments.common.errors import UserError
from experiments.reporting.drawing import rendered
from experiments.reporting.results import FILE_NAME
from experiments.reporting.results_file import csv_text, read_results
from experiments.reporting.tables import Table, markdown_text

LEGEND = (
    f"Scores in percent of the way from the task's floor to a perfect score: the median of {SEEDS} seeds, at a rate "
    f"chosen on validation data. A model passes from {PASSES:.0%} on, and fails below {FAILS:.0%}. "
    f"With {UNSTEADY}, a seed had another verdict."
)


@dataclass(frozen=True)
class Scorecard:
    cards: pd.DataFrame  # of the models that were asked for, or the shipped ones if none was
    table: Table  # of all the cards
    sentences: dict[str, list[str]]  # about each model that was asked for
    page: Path


def write_scorecard(new: list[pd.DataFrame], suite: Suite, out: Path) -> Scorecard:
    """`new` holds runs as `runs_of` gives them. A model's card replaces its earlier one, whose code may differ."""
    folder = out / "reports" / "scorecard"
    asked = list(dict.fromkeys(name for runs in new for name in runs["card"]))
    runs = pd.concat([*new, _earlier(folder / FILE_NAME, asked, suite)], ignore_index=True)
    own, known = cards_of(runs, suite), shipped_cards().query("suite == @suite.version")
    cards = pd.concat([own, known[~known["model"].isin(own["model"])]], ignore_index=True)
    if cards.empty:
        raise UserError(f"no cards are shipped for suite {suite.version}. Name a model, as in model=attention.")

    current = runs[runs["suite"] == suite.version]
    sentences = {
        model: [*described(card, known, suite), *inequalities(current[current["card"] == model])]
        for model, card in own.groupby("model", sort=False)
    }
    table = _table(cards, suite)
    contents: dict[str, bytes | str] = {
        **rendered(heat_map(cards, list(suite.skills), sentences.keys() if len(own) < len(cards) else ()), "scorecard"),
        "scorecard.tex": table.latex(f"{LEGEND} Suite {suite.version}."),
        "report.md": _page(table, sentences, suite, sorted(set(runs["suite"]) - {suite.version})),
    }
    files.write_all(folder, contents | ({FILE_NAME: csv_text(runs)} if len(runs) else {}))
    wanted = cards[cards["model"].isin(asked)] if asked else cards
    return Scorecard(
        wanted.reset_index(drop=True), table, {model: sentences[model] for model in asked}, folder / "report.md"
    )


def _earlier(path: Path, replaced: list[str], suite: Suite) -> pd.DataFrame:
    names = ["card", "skill", "role", "suite"]
    runs = read_results(path) if path.exists() else pd.DataFrame(columns=names)
    if missing := [name for name in names if name not in runs]:
        raise UserError(f"{path} is not a scorecard's: it has no column {missing[0]}. Move it away.")
    runs = runs.astype(dict.fromkeys(names, str))
    return runs[~(runs["card"].isin(replaced) & (runs["suite"] == suite.version))]


def _table(cards: pd.DataFrame, suite: Suite) -> Table:
    rows = []
    for model, card in cards.groupby("model", sort=False):
        texts = {row.skill: cell_text(row.score, row.unsteady) for row in card.itertuples()}
        rows.append([model, *(texts.get(skill, "") for skill in suite.skills)])
    return Table.of(["model", *suite.skills], rows, group=len(rows))


def _page(table: Table, sentences: dict[str, list[str]], suite: Suite, other_versions: list[str]) -> str:
    parts = [f"# Scorecard, suite {suite.version}"]
    for model, own in sentences.items():
        parts += [f"## {markdown_text(model)}", "\n".join(f"- {markdown_text(sentence)}" for sentence in own)]
    parts += ["## All cards", "![The table below, as a heat map](scorecard.png)", table.markdown().rstrip(), LEGEND]
    if other_versions:
        parts.append(f"The runs of suite {', '.join(other_versions)} stay in {FILE_NAME}, and are left out here.")
    skills = [[name, skill.asks, skill.line] for name, skill in suite.skills.items()]
    rates = ", ".join(f"{rate:g}" for rate in suite.rates)
    parts += ["## The skills", Table.of(["skill", "what it asks", "settings"], skills).markdown().rstrip()]
    parts.append(f"Every model trains under `protocol={suite.protocol}`, at the best of the rates {rates}.")
    return "\n\n".join(parts) + "\n"
