"""All the cards in one figure."""

from collections.abc import Collection

import pandas as pd

from experiments.reporting.drawing import COLUMN, SMALL, PaperFigure, plain, titled

UNSTEADY = "*"
NAME_WIDTH = 19  # characters on a line: any more, and the cells are too narrow for their scores


def cell_text(score: float, unsteady: bool) -> str:
    return f"{100 * score:.0f}{UNSTEADY if unsteady else ''}"


def heat_map(cards: pd.DataFrame, skills: list[str], own: Collection[str]) -> PaperFigure:
    """The models in `own` are named in bold. One hue, so that it reads the same in grey."""
    models = list(cards["model"].unique())
    scores = cards.pivot(index="model", columns="skill", values="score").reindex(index=models, columns=skills)
    names = [plain(model, NAME_WIDTH) for model in models]
    lines = max(name.count("\n") + 1 for name in names)
    figure = titled("", COLUMN, 0.95 + (0.055 + 0.11 * lines) * len(models))
    axes = figure.add_subplot()
    axes.pcolormesh(scores.to_numpy(float), cmap="Blues", vmin=0, vmax=1.15, edgecolors="white", linewidth=0.8)
    for row in cards.itertuples():
        place = skills.index(row.skill) + 0.5, models.index(row.model) + 0.5
        colour = "white" if row.score > 0.7 else "black"
        axes.text(*place, cell_text(row.score, row.unsteady), ha="center", va="center", color=colour, size=SMALL - 1)
    axes.set_xticks([i + 0.5 for i in range(len(skills))], skills, rotation=70, ha="left", rotation_mode="anchor")
    axes.set_yticks([i + 0.5 for i in range(len(models))], names)
    for model, label in zip(models, axes.get_yticklabels(), strict=True):
        label.set_fontweight("bold" if model in own else "normal")
    axes.invert_yaxis()
    axes.tick_params(length=0, labelsize=SMALL, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    note = f"0 is the task's floor. {UNSTEADY} depends on the seed. Suite {cards['suite'].iloc[0]}."
    figure.supxlabel(note, fontsize=SMALL - 1)
    figure.numbers = cards
    return figure
