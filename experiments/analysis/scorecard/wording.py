"""A card in plain words."""

from collections.abc import Iterable, Iterator

import pandas as pd

from experiments.analysis.scorecard.cards import verdict
from experiments.analysis.scorecard.suite import Suite

AS_NEAR = 0.02  # of mean difference, within which several known layers are named
OPENINGS = {
    "passes": "It can",
    "partly": "It can partly",
    "fails": "At this size and budget it did not learn to",
}


def listed(words: Iterable[str], last: str = "and", comma: str = ",") -> str:
    *rest, final = words
    return f"{f'{comma} '.join(rest)}{comma * (comma == ';')} {last} {final}" if rest else final


def described(card: pd.DataFrame, known: pd.DataFrame, suite: Suite) -> Iterator[str]:
    """One model's rows, as sentences. `known` holds the shipped cards."""
    card = card.set_index("skill")
    verdicts = card["score"].map(verdict)
    for kind, opening in OPENINGS.items():
        asked = [f"{suite.skills[name].asks} ({name})" for name in card.index[verdicts == kind]]
        if asked:
            sentence = f"{opening} {listed(asked, 'or' if kind == 'fails' else 'and', ';')}."
            yield f"{sentence} That is no proof that it cannot." if kind == "fails" else sentence
    if unsteady := list(card.index[card["unsteady"]]):
        yield f"It is unsteady on {listed(unsteady)}: the verdict depends on the seed."
    at_edge = card["lr"].isin([min(suite.rates), max(suite.rates)]) & (verdicts != "passes")
    if at_edge.any():
        yield f"On {listed(card.index[at_edge])} its best rate lay at the grid's edge, so another might do better."
    yield from _likeness(card, known[known["model"] != card["model"].iloc[0]])


def _likeness(card: pd.DataFrame, known: pd.DataFrame) -> Iterator[str]:
    if known.empty:
        return
    scores = known.pivot(index="model", columns="skill", values="score")[card.index]
    gaps = (scores - card["score"]).abs().mean(axis=1).sort_values(kind="stable")
    nearest, *others = gaps.index[gaps <= gaps.iloc[0] + AS_NEAR]
    differs = card["score"].map(verdict) != scores.loc[nearest].map(verdict)
    sentence = f"It is most like {nearest}, whose scores differ from its own by {gaps.iloc[0]:.2f} on average."
    for word, is_so in (
        ("better", card["score"] > scores.loc[nearest]),
        ("worse", card["score"] < scores.loc[nearest]),
    ):
        if (differs & is_so).any():
            sentence += f" It does {word} on {listed(card.index[differs & is_so])}."
    yield f"{sentence} About as near: {listed(others)}." if others else sentence


def inequalities(runs: pd.DataFrame) -> Iterator[str]:
    """Where a whole model lacks the settings that would make it like the others."""
    for setting, what in (("model.layers", "depth"), ("model.conv", "short convolution")):
        if setting not in runs or runs[setting].isna().all():
            yield f"It has no setting {setting}, so it was not given the {what} that the others have."
    if (runs["size"] == "custom").any():
        yield f"Its dials could not give it the others' size: it has up to {runs['params'].max():,} parameters."
