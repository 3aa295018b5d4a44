"""Naming what tables and figures compare: runs share a label only if they differ in nothing but the seed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from experiments.reporting.results import asked_epochs
from experiments.reporting.results_file import FILE, NAMED, column_of, complete, variant_words
from experiments.reporting.styles import MODELS
from experiments.spec.settings import as_text

Words = dict[str, str]  # settings, and their values as they are shown
OF_A_MODEL = ("model.", "mixer.", "init")
NEVER_SHARED = ("model.mixers", "mixer.")  # without them, a label would name another model
# As their authors write them. Any other model is in capitals.
NAMES = {
    name.lower().replace(" ", "_"): name
    for name in (
        *("Llama", "Attention", "Window", "Linear", "RetNet", "Mamba", "Mamba2", "mLSTM", "DeltaNet", "Gated DeltaNet"),
        *("DeltaProduct", "BaseConv", "Seq2seq", "Bahdanau", "Transformer"),
    )
}


def labelled(results: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """Each seed once, in the paper's order of models, with a `series` that tells apart all that must not be averaged.

    `epochs` becomes the count that was asked for. These columns are added too:
    `_reached`, the epoch that the run did reach; `_words`, the settings in its label; `_shared`, those left out of it
    since all the task's runs have them; `_says_tuned`, whether the label does, as it does beside untuned runs; and
    `_problem`, how its task departs from the default.
    """
    frame = complete(results)
    frame = frame.assign(_reached=frame["epochs"], epochs=asked_epochs(frame))
    frame = frame.drop_duplicates(["cell", "seed", "epochs", *by]).reset_index(drop=True)
    frame[["tuned", "tuning"]] = frame.sort_values("tuned").groupby("cell")[["tuned", "tuning"]].transform("last")
    cells = frame.drop_duplicates(["cell", "epochs"])
    names = pd.concat(_named(own) for _, own in cells.groupby(["task", digests(cells)]))
    frame = frame.merge(names, on=["cell", "epochs"], suffixes=("_tag", ""))
    known = frame.groupby(["task", "n", "_problem", digests(frame), *by])[["floor", "target_floor"]].transform("max")
    frame = frame.fillna(known)  # for older runs beside newer ones

    places = {}
    for row in frame.assign(counts=is_count_model(frame)).drop_duplicates("series").to_dict("records"):
        own = spelt_out({name: value for name, value in row["_words"].items() if name.startswith(OF_A_MODEL)})
        model = [*MODELS, row["model"]].index(row["model"]), natural(row["model"])
        places[row["series"]] = not row["counts"], model, natural(own), natural(row["series"]), row["series"]
    rank = {series: i for i, series in enumerate(sorted(places, key=places.__getitem__))}
    return frame.assign(_rank=frame["series"].map(rank)).sort_values(["_rank", "n", "seed", "epochs"])


def _words(cells: pd.DataFrame, on_file: bool) -> tuple[dict[Any, Words], Words]:
    """What each cell's label says of its variant, and what all share instead."""
    words = {i: variant_words(variant) for i, variant in cells["variant"].items()}
    shared = {}
    for name in sorted(set().union(*words.values())):
        typed = pd.Series({i: own.pop(name, None) for i, own in words.items()})
        values, is_named = typed.fillna(spellings(cells, column_of(name))), typed.notna()
        if name in FILE:
            continue
        if values.nunique() == 1 and not name.startswith(NEVER_SHARED):
            shared[name] = values.iloc[0]
            continue
        if on_file or name.startswith("mixer."):  # the default too, as order 5 among 1 to 7
            is_named |= is_named.groupby(cells["model"]).transform("any") & (values != "unset")
        else:  # a value that another run has without naming it has become the default since
            is_named = is_named.groupby([cells["model"], cells["protocol"], cells["size"], values]).transform("all")
        if name == "lr":
            is_named &= cells["tuned"] == ""
        for i, value in values[is_named].items():
            words[i][name] = value
    return words, shared


def _named(cells: pd.DataFrame) -> pd.DataFrame:
    """Of one task, or one file, with a row for each cell and epoch count."""
    on_file, is_tuned = digests(cells).iloc[0] != "", cells["tuned"] != ""
    words, shared = _words(cells, on_file)
    problems = [spelt_out({k: v for k, v in own.items() if k.startswith("task.")}) for own in words.values()]
    says_tuned = is_tuned & (~is_tuned & ~is_count_model(cells)).any()

    def add(rows: pd.DataFrame, names: Iterable[str]) -> None:
        for name in names:
            for i, value in spellings(rows, name).items():
                words[i][name] = value

    def series() -> pd.Series:
        return pd.Series({i: label(cells.at[i, "model"], own, says_tuned[i]) for i, own in words.items()})

    # A file's section holds all its runs. Elsewhere a size has its own section, and n and epochs have their axes.
    add(cells, [name for name in ("protocol", "n")[: 1 + on_file] if cells[name].nunique() > 1])
    # A default or a plug-in's code may have changed between two cells. Where nothing shows it, their hashes do.
    for candidates in (["size", "epochs", *setting_columns(cells)], ["cell"]):
        for _, rows in cells.groupby([series()] if on_file else [series(), "size", "n"]):
            if len(rows) > 1:
                add(rows, telling_apart(rows, ["model" if on_file else "epochs"], candidates))
    added = {"series": series(), "_words": list(words.values()), "_shared": [shared] * len(cells), "_problem": problems}
    return cells[["cell", "epochs"]].assign(**added, _says_tuned=says_tuned)


def model_name(model: str) -> str:
    return NAMES.get(model, model.upper())


def label(model: str, words: Mapping[str, str], tuned: bool = False) -> str:
    """As in "DeltaNet negative=true", or "Mamba2+Attention" for the decoder with those mixers."""
    name = model_name(model)
    short = {key.removeprefix(f"mixer.{model}.").removeprefix("mixer."): words[key] for key in sorted(words)}
    if short.get("model.mixers", "").startswith("["):
        mixers = "+".join(map(model_name, short.pop("model.mixers").strip("[]").split(",")))
        name = mixers if model == "gpt" and "+" in mixers else f"{name} with {mixers}"
    return f"{name} {spelt_out(short)}".strip() + (", tuned" if tuned else "")


def spelt_out(words: Mapping[str, str], separator: str = " ") -> str:
    return separator.join(f"{name}={value}" for name, value in words.items())


def telling_apart(cells: pd.DataFrame, point: Sequence[str], candidates: Iterable[str]) -> list[str]:
    """The fewest of `candidates`, taken in order, that leave one of the rows at each point."""
    apart: list[str] = []
    for name in candidates:
        groups = cells.groupby([*point, *apart], dropna=False, sort=False)
        if groups.ngroups == len(cells):
            break
        if groups[name].nunique(dropna=False).max() > 1:
            apart.append(name)
    return apart


def spellings(frame: pd.DataFrame, name: str) -> pd.Series:
    """A column's values as labels show them: as on the command line, with the quotes that the variant gives."""
    if name not in frame:
        return pd.Series("unset", frame.index)
    typed = {variant: variant_words(variant).get(name, "") for variant in frame["variant"].unique()}
    quoted = frame["variant"].map(typed)
    return quoted.where(quoted.str.startswith('"'), frame[name].astype(object).map(shown_value))


def shown_value(value: object) -> str:
    if pd.isna(value):
        return "unset"
    return str(value).removesuffix(".0") if isinstance(value, float) else as_text(value)


def natural(text: str) -> list[tuple[float, str]]:
    """A sort key that takes the numbers in a text by their values."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", text)
    return [(float(part), "") if i % 2 else (0, part) for i, part in enumerate(parts)]


def setting_columns(frame: pd.DataFrame) -> list[str]:
    derived = (*NAMED, "series", "reason")
    return [n for n in frame if n not in derived and not n.startswith(("train_", "validation_", "test_", "_"))]


def digests(frame: pd.DataFrame) -> pd.Series:
    """The hash of the user's file that each row was trained on, or an empty text."""
    return frame["task.digest"].fillna("") if "task.digest" in frame else pd.Series("", frame.index)


def is_count_model(frame: pd.DataFrame) -> pd.Series:
    """Which rows are of a model that counts, and so has no parameters, rate or epochs."""
    return frame["params"] == 0
