"""Tasks, and the batches and objectives that they give a trainer."""

from data.addition import Addition
from data.batches import Batches
from data.objective import AnswerObjective
from data.task import UNSCORED, Answer, Batch, Draw, Task

__all__ = ["UNSCORED", "Addition", "Answer", "AnswerObjective", "Batch", "Batches", "Draw", "Task"]
