"""Tables in the paper's arrangement, and the comparison with the paper, as Markdown and LaTeX."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from experiments.common.scores import is_share, scale, title
from experiments.common.terminal import counted, harmless
from experiments.reporting.floors import floors, is_at_floor
from experiments.reporting.labels import is_count_model
from experiments.reporting.results_file import OPTIONAL_WHOLE, WHOLE
from experiments.reporting.summary import PAPER_TABLES, Spread, has, leading_score, published, sections

MARGIN = 0.01  # how far outside our seeds' range the paper's value may lie
MAX_PAIRED = 16
MAX_LINES = 56  # that a LaTeX table can have on a page
DIFFERENCE = ["A", "B", "Seeds", "A - B", "95% interval", "Note"]
METHOD = "The median over seeds, with its 95% bootstrap interval where there are several."
LEGEND = (
    "Accuracy in percent: the median over seeds, its 95% bootstrap interval where there are several, "
    "and how many of the seeds reached 90%."
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}"} | {c: f"\\{c}" for c in "&%$#_{}"}
_LATEX |= {'"': r'\texttt{"}'}

# Inside a document this defines away to nothing, so the file compiles alone and can be \input.
_STANDALONE = r"""% Compiles alone. To \input it, load the packages booktabs and graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\decoylabend{}\else
\documentclass{article}\usepackage{booktabs,graphicx}\def\decoylabend{\end{document}}\begin{document}\fi"""


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*|<>&$]|\](?=[(\[])|(?<!\w)_|_(?!\w))", r"\\\1", harmless(text).replace("\n", " "))


def latex_text(text: str) -> str:
    """A character that pdflatex may not have is spelt as its code."""
    printable = re.sub(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿ]", lambda match: f"[U+{ord(match[0]):04X}]", text)
    return "".join(_LATEX.get(character, character) for character in printable)


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Sequence[str]]]  # a cell is its lines
    group: int = 2  # LaTeX leaves a space after so many rows

    @classmethod
    def of(cls, header: list[str], rows: Iterable[Sequence[object]], group: int = 2) -> "Table":
        """With one line in each cell."""
        return cls(header, [[[str(value)] for value in row] for row in rows], group)

    def markdown(self) -> str:
        lines = [[markdown_text(name) for name in self.header], ["---"] * len(self.header)]
        lines += [[" ".join(map(markdown_text, cell)) for cell in row] for row in self.rows]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self, caption: str) -> str:
        """As several tables, if it would run off a page."""
        tallest = max((len(cell) if len(cell) > 2 else 1 for row in self.rows for cell in row), default=1)
        step = max(1, MAX_LINES // tallest // self.group) * self.group if self.group < MAX_LINES else MAX_LINES
        parts = [
            self._float(self.rows[start : start + step], "Continued." if start else caption)
            for start in range(0, max(1, len(self.rows)), step)
        ]
        return "\n".join([_STANDALONE, *parts, "\\decoylabend\n"])

    def _float(self, rows: list[list[Sequence[str]]], caption: str) -> str:
        body = [" & ".join(map(_stacked, row)) + r" \\" for row in rows]
        for i in range(self.group - 1, len(rows) - 1, self.group):
            body[i] += r" \addlinespace"
        return "\n".join(
            [
                r"\begin{table}[tp]\centering\setlength{\tabcolsep}{3pt}",
                rf"\caption{{{latex_text(caption)}}}\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{ll{'c' * (len(self.header) - 2)}}}\toprule",
                " & ".join(map(latex_text, self.header)) + r" \\ \midrule",
                *body,
                r"\bottomrule\end{tabular}}",
                r"\end{table}",
            ]
        )


def _stacked(cell: Sequence[str]) -> str:
    first, *rest = map(latex_text, cell)
    if len(rest) < 2:
        return first + "".join(rf" {{\scriptsize {line}}}" for line in rest)
    lines = first + "".join(rf"\\[-3pt]{{\scriptsize {line}}}" for line in rest)
    return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{lines}\end{{tabular}}"


def number(score: str, value: float, sign: str = "") -> str:
    digits = 1 if is_share(score) else 2 if score.endswith("perplexity") else 3
    if score in (*WHOLE, *OPTIONAL_WHOLE, "train_flops"):
        digits = 0
    return f"{scale(score) * value:{sign},.{digits}f}".replace("inf", "infinite")


def median_lines(spread: Spread, score: str) -> list[str]:
    """The median, and its interval if it has one."""
    interval = spread.interval
    bounds = [f"[{number(score, interval[0])}, {number(score, interval[1])}]"] if interval else []
    return [number(score, spread.median), *bounds]


def no_value(rows: pd.DataFrame) -> str:
    return "" if has(rows, leading_score(rows)) else "diverged"


def score_lines(rows: pd.DataFrame, score: str, marks_floor: bool = True) -> list[str]:
    """A table's cell for these seeds."""
    spread = Spread.of(rows[score])
    if not len(spread.values):
        return [no_value(rows)]
    notes = [f"{spread.solved}/{spread.seeds}"] if re.fullmatch("(train|validation|test)_accuracy", score) else []
    if diverged := rows[leading_score(rows)].isna().sum():
        notes.append(f"{diverged} diverged")
    if lacking := spread.seeds - len(spread.values) - diverged:  # as a seed that never solves has no solved_step
        notes.append(f"{lacking} without a value")
    if score == "train_accuracy" and has(rows, "max_epochs"):
        notes.append(f"{rows['max_epochs'].count()} stopped early")
    if marks_floor and score != "train_accuracy" and is_at_floor(rows, score):
        notes.append("at floor")
    return median_lines(spread, score) + ([f"({', '.join(notes)})"] if notes else [])


def is_papers(section: pd.DataFrame) -> bool:
    return (section["task"].iloc[0], section["size"].iloc[0]) in PAPER_TABLES


def accuracy_table(frame: pd.DataFrame, chosen: str = "test_accuracy") -> Table:
    """Of one section of labelled results: rows for each model and epoch count, and a column for each n.

    Where it is not one of the paper's two, it also has the accuracy per target, and the floors.
    """
    lengths, is_ours = sorted(frame["n"].unique()), not is_papers(frame)
    splits = {"train_accuracy": "Training", "test_accuracy": "Test"}
    if is_ours and has(frame, "test_digit_accuracy"):
        splits["test_digit_accuracy"] = "Test, per target"
    splits.setdefault(chosen, title(chosen))
    rows: list[list[Sequence[str]]] = []
    for epochs, at_count in frame.groupby("epochs"):
        for series, own in at_count.groupby("series", sort=False):
            by_length = dict(list(own.groupby("n")))
            for score, split in splits.items():
                cells = [score_lines(by_length[n], score, is_ours) if n in by_length else [""] for n in lengths]
                name = f"{series} ({counted(epochs, 'epoch')})" if split == "Training" else ""
                rows.append([[name], [split], *cells])
    for score in list(splits)[1:] if is_ours else ():
        for name, floor in floors(frame, "n", score).items():
            cells = [[number(score, floor[n]) if n in floor else ""] for n in lengths]
            rows.append([[name[0].upper() + name[1:]], [splits[score]], *cells])
    return Table(["Model", "Split", *(f"n = {n}" for n in lengths)], rows, len(splits))


def comparison_table(frame: pd.DataFrame) -> tuple[Table, int]:
    """A row for each cell that the paper has too, and how many of them hold its value."""
    rows, held = [], 0
    for _, size, section in sections(frame):
        for (series, epochs, n), own in section.sort_values(["_rank", "series", "epochs", "n"]).groupby(
            ["series", "epochs", "n"], sort=False
        ):
            spread, paper = Spread.of(own["test_accuracy"]), published(own)
            if paper and len(spread.values):
                low, high = spread.values[0], spread.values[-1]
                holds = round(low - MARGIN, 6) <= paper[1] <= round(high + MARGIN, 6)
                held += holds
                numbers = [
                    f"{100 * paper[1]:.2f}",
                    f"{100 * spread.median:.1f}",
                    f"{100 * low:.1f} to {100 * high:.1f}",
                ]
                rows.append([size, series, epochs, n, spread.seeds, *numbers, "yes" if holds else "no"])
    header = ["Size", "Model", "Epochs", "n", "Seeds", "Paper", "Our median", "Our range", "Within"]
    return Table.of(header, rows), held


def differences(frame: pd.DataFrame, score: str) -> Iterator[list[str]]:
    """Under DIFFERENCE, each pair of series where both have several seeds. Of very many, each against the first."""
    groups = dict(list(frame.groupby("series", sort=False)))
    spreads = {name: Spread.of(own[score]) for name, own in groups.items()}
    names = [name for name, spread in spreads.items() if spread.interval]
    at_floor = {name for name in names if is_at_floor(groups[name], score)}
    tuning = frame[~is_count_model(frame)].groupby("series")["tuned"].first().map(bool)
    pairs = itertools.combinations(names, 2)
    for first, second in pairs if len(names) <= MAX_PAIRED else itertools.islice(pairs, len(names) - 1):
        a, b = spreads[first], spreads[second]
        middle, low, high = (number(score, value, "+") for value in (a.median - b.median, *a.minus(b)))
        interval, note = f"{low} to {high}", ""
        if {first, second} <= at_floor:
            interval, note = "", "no finding: both are at the floor"
        elif {tuning.get(first), tuning.get(second)} == {True, False}:
            note = f"only {'A' if tuning[first] else 'B'} is tuned"
        yield [first, second, f"{a.seeds}, {b.seeds}", middle, interval, note]


def difference_table(frame: pd.DataFrame, score: str) -> Table:
    rows = [
        [task, size, epochs, n, *pair]
        for task, size, section in sections(frame)
        for (epochs, n), cell in section.groupby(["epochs", "n"])
        for pair in differences(cell, score)
    ]
    return Table.of(["Task", "Size", "Epochs", "n", *DIFFERENCE], rows)
