"""Tasks, and the batches and objectives that they give a trainer."""

from data.addition import Addition
from data.batches import Batches
from data.lengths import MixedLengths
from data.objective import AnswerObjective
from data.parity import Parity
from data.pool import Pool, distinct
from data.recall import Recall
from data.selective_copy import SelectiveCopy
from data.symbolic import SymbolicTask
from data.task import UNSCORED, Answer, Batch, Draw, Task

__all__ = [
    "UNSCORED",
    "Addition",
    "Answer",
    "AnswerObjective",
    "Batch",
    "Batches",
    "Draw",
    "MixedLengths",
    "Parity",
    "Pool",
    "Recall",
    "SelectiveCopy",
    "SymbolicTask",
    "Task",
    "distinct",
]
