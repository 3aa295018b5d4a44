"""From runs to cards: a row for each model and skill."""

from pathlib import Path
from typing import Any

import pandas as pd

from experiments.analysis.scorecard.suite import CHOSEN, SEEDS, Suite
from experiments.reporting.floors import floor_of
from experiments.reporting.results import results_of
from experiments.reporting.results_file import variant_words
from experiments.runs.jobs import Plan
from experiments.spec.settings import CellSpec

SHIPPED = Path(__file__).with_name("cards.csv")
PASSES, FAILS = 0.9, 0.5  # a score from the first on, and one below the second
COLUMNS = {
    **{"model": "str", "skill": "str", "score": "float64", "solved": "int64", "seeds": "int64"},
    **{"solved_step": "Int64", "lr": "float64", "params": "int64", "state_size": "Int64"},
    **{"unsteady": "bool", "suite": "str"},
}


def verdict(score: float) -> str:
    return "passes" if score >= PASSES else "fails" if score < FAILS else "partly"


def shipped_cards() -> pd.DataFrame:
    return pd.read_csv(SHIPPED).astype(COLUMNS)


def card_name(cell: CellSpec) -> str:
    """As in `deltanet negative=true`, or `mamba2+attention`."""
    model = cell.settings.model.name
    words = {name: value for name, value in variant_words(cell.variant).items() if name.partition(".")[0] in CHOSEN}
    name = model
    if words.pop("model.mixers", None):
        mixers = "+".join(cell.settings.model.arguments["mixers"])
        name = mixers if model == "gpt" else f"{model} with {mixers}"
    if cell.has_users_model and name in set(shipped_cards()["model"]):
        name += " (yours)"
    short = (f"{key.removeprefix(f'mixer.{model}.').removeprefix('mixer.')}={value}" for key, value in words.items())
    return " ".join([name, *short])


def runs_of(plan: Plan, suite: Suite, role: str) -> pd.DataFrame:
    """Rows of results, each with its card and skill. Their `role` is `scored`, or `recheck` for a second set."""
    cells = {job.cell.key: job.cell for job in plan.jobs}
    skills = {
        key: next(name for name, skill in suite.skills.items() if skill.is_tested_by(cell.settings.flat()))
        for key, cell in cells.items()
    }
    rows = results_of(plan.runs)
    names = {key: card_name(cell) for key, cell in cells.items()}
    return rows.assign(card=rows["cell"].map(names), skill=rows["cell"].map(skills), role=role, suite=suite.version)


def cards_of(runs: pd.DataFrame, suite: Suite) -> pd.DataFrame:
    groups = dict(list(runs[runs["suite"] == suite.version].groupby(["card", "skill"])))
    rows = [
        {"model": model, "skill": name, "suite": suite.version} | _scored(groups[model, name], skill.score)
        for model in runs["card"].unique()
        for name, skill in suite.skills.items()
        if (model, name) in groups
    ]
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def _scored(runs: pd.DataFrame, column: str) -> dict[str, Any]:
    """The median seed's score. A seed that diverged scores 0, and one with another verdict makes it unsteady."""
    floor = floor_of(runs, column)
    scores = ((runs.get(column, 0) - floor) / (1 - floor)).fillna(0).clip(0, 1).round(3)
    is_scored = runs["role"] == "scored"
    own, score = runs[is_scored], scores[is_scored].median()
    return {
        "score": score,
        "solved": (scores[is_scored] >= PASSES).sum(),
        "seeds": len(own),
        "solved_step": own["solved_step"].sort_values().iloc[min(len(own) - 1, SEEDS // 2)],  # the unsolved come last
        "lr": own["lr"].iloc[0],
        "params": own["params"].iloc[0],
        "state_size": own["state_size"].max(),
        "unsteady": (scores.map(verdict) != verdict(score)).any(),
    }
