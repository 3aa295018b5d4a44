"""The floor: the best accuracy that needs none of a task's skill. Where it is unknown, chance stands in."""

import json
import math
import re
from typing import get_args

import pandas as pd

from data.tasks.group import GroupName, order_of

TEST_PROBLEMS = 1000  # in a synthetic task's test split, roughly
NOISE = 3  # standard errors
NO_FINDING = "Where two models are both at the floor, their difference is no finding."


def _sources(frame: pd.DataFrame, score: str) -> dict[str, pd.Series]:
    """The columns that give this score's floor, best first, by what they are called."""
    if score.endswith("last_accuracy") and "task.group" in frame:
        groups = frame["task.group"].where(frame["task.group"].isin(get_args(GroupName)))
        return {"chance": 1 / groups.map(order_of, na_action="ignore").astype(float)}
    if re.fullmatch("(train|validation|test)_accuracy", score):
        columns = {"floor": "floor", "majority class": "test_majority_accuracy", "chance": "chance"}
    else:
        columns = {"floor per target": "target_floor"} if score.endswith("digit_accuracy") else {}
    return {name: frame[column] for name, column in columns.items() if column in frame and frame[column].notna().any()}


def floor_name(frame: pd.DataFrame, score: str) -> str:
    return next(iter(_sources(frame, score)), "floor")


def floor_of(frame: pd.DataFrame, score: str) -> pd.Series:
    """For each row. It is missing where the score has none."""
    floor = pd.Series(math.nan, frame.index)
    for column in _sources(frame, score).values():
        floor = floor.fillna(column)
    return floor


def floors(frame: pd.DataFrame, x: str, score: str) -> dict[str, pd.Series]:
    """The floor at each `x`, by its name. Settings of the task that have different floors get one each."""
    floor, name = floor_of(frame, score).dropna(), floor_name(frame, score)
    is_one = floor.round(6).groupby(frame[x]).nunique().max() == 1
    names = pd.Series(name, frame.index) if is_one else (f"{name} " + frame["_problem"]).str.strip()
    return {str(name): own.groupby(frame[x]).max() for name, own in floor.groupby(names)}


def is_at_floor(rows: pd.DataFrame, score: str = "test_accuracy") -> bool:
    """Whether the median of these seeds is no further above the floor than the choice of test problems explains."""
    floor, problems = floor_of(rows, score).max(), TEST_PROBLEMS
    if "test_confusion" in rows and rows["test_confusion"].notna().any():  # a sheet's test split may be tiny
        problems = max(1, sum(map(sum, json.loads(rows["test_confusion"].dropna().iloc[0]).values())))
    error = math.sqrt(max(floor, 1 / problems) * (1 - floor) / problems)
    return bool(rows[score].notna().any() and rows[score].median() <= floor + NOISE * error)
