"""report.md as it is put together, with the files that it links to and the remarks under them."""

import re

import pandas as pd
from matplotlib.figure import Figure

from experiments.common.terminal import counted, spans
from experiments.reporting.drawing import rendered
from experiments.reporting.floors import NO_FINDING, is_at_floor
from experiments.reporting.labels import is_count_model, spelt_out
from experiments.reporting.summary import has, shared_words
from experiments.reporting.tables import Table, markdown_text

MAX_LISTED = 4


class Page:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self.files: dict[str, str | bytes] = {}

    def heading(self, title: str) -> None:
        self.parts.append(f"## {markdown_text(title)}")

    def figure(self, name: str, figure: Figure, shows: str, caption: str) -> None:
        self.files |= rendered(figure, name)
        links = f"[PDF]({name}.pdf), [CSV]({name}.csv)"
        self.parts += [f"![{markdown_text(shows)}]({name}.png)", f"{markdown_text(caption)} {links}"]

    def table(self, name: str, table: Table, title: str, caption: str, number: str = "") -> None:
        """`number` is as in "Table 1. "."""
        self.files[f"{name}.md"] = (
            f"**{markdown_text(number + title)}.** {markdown_text(caption)}\n\n{table.markdown()}"
        )
        self.files[f"{name}.tex"] = table.latex(f"{title}. {caption}")
        self.parts += [
            table.markdown(),
            f"{markdown_text(number + caption)} [Markdown]({name}.md), [LaTeX]({name}.tex)",
        ]

    def text(self) -> str:
        return "\n\n".join(part.rstrip() for part in self.parts) + "\n"


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text, flags=re.ASCII)


def remarks(frame: pd.DataFrame, score: str) -> list[str]:
    """What a reader must know before comparing these rows."""
    found = []
    cells = frame.groupby(["task", "n", "epochs", "cell"])
    at_floor = [key[:-1] for key, rows in cells if is_at_floor(rows, score)]
    if len(at_floor) > len(set(at_floor)):
        found.append(NO_FINDING)
    trained = frame[~is_count_model(frame)]
    is_tuned = trained["tuned"] != ""
    if len(trained) and is_tuned.all():
        found.append("Every rate was tuned.")
    elif is_tuned.any():
        tuned, others = _listed(trained[is_tuned]), _listed(trained[~is_tuned])
        found.append(f"This compares tuned models ({tuned}) with untuned ones ({others}), which favours the tuned.")
    if len(edge := trained[trained["tuned"] == "edge"]):
        found.append(f"A tuned rate lies at the grid's edge, so a better one may lie beyond it: {_listed(edge, True)}.")
    if has(frame, "max_epochs"):
        stopped = len(frame[frame["max_epochs"].notna()].drop_duplicates(["cell", "seed"]))
        found.append(f"{counted(stopped, 'run')} stopped early. A run's last score stands for all later epochs.")
    return found + shared_settings(frame)


def shared_settings(frame: pd.DataFrame) -> list[str]:
    """A sentence for the settings that labels leave out, if there are any."""
    shared = shared_words(frame)
    return [f"Every run has {spelt_out(shared, ', ')}."] if shared else []


def _listed(rows: pd.DataFrame, with_lengths: bool = False) -> str:
    names = [
        str(series).removesuffix(", tuned") + (f" at n = {spans(set(own['n']))}" if with_lengths else "")
        for series, own in rows.groupby("series", sort=False)
    ]
    rest = [f"{len(names) - MAX_LISTED} more"] if len(names) > MAX_LISTED else []
    return "; ".join(names[:MAX_LISTED] + rest)
